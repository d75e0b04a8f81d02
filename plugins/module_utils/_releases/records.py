"""What the hooks of an instance note in /run, for each other and for the switch."""

from __future__ import annotations

from typing import Literal, TypedDict, cast

from .._base import files
from .._base.layout import Instance
from .._contracts.probe import ProbeResult


class Ending(TypedDict):
    time: float
    release: str
    # In systemd's words
    result: str  # success, exit-code, signal, oom-kill and so on
    code: str  # exited, killed or dumped. Empty if the server was never started
    status: str  # a number, or a signal's name


class Fault(TypedDict):
    """What the watchdog has found."""

    kind: str
    reason: str


class Record(TypedDict, total=False):
    invocation: str  # systemd's id of the start that it is about
    # Only in the record "start"
    failures: int  # starts that have failed since the last trial or the last good start
    editions: list[str | None]  # of the files that the server was started from
    probe: ProbeResult
    ending: Ending  # only in the record "ending"
    fault: Fault  # only in the record "killed"
    exits: list[str]  # only in the record "models": the lines of a router's log that have been counted


_Name = Literal["start", "trial", "answered", "exit", "ending", "killed", "models"]


def read(instance: Instance, topic: _Name) -> Record:
    return cast(Record, files.load(instance.run / f"{topic}.json") or {})


def write(instance: Instance, topic: _Name, record: Record) -> None:
    files.save(instance.run / f"{topic}.json", record, 0o600)


def clear(instance: Instance, topic: _Name) -> None:
    files.remove(instance.run / f"{topic}.json")
