"""What the hooks of an instance note in /run, for each other and for the switch."""

from __future__ import annotations

from typing import Literal, TypedDict, cast

from .._base import files
from .._base.layout import Instance
from .._contracts.probe import ProbeResult


class Record(TypedDict, total=False):
    invocation: str  # systemd's id of the start that it is about
    # Only in the record "start"
    failures: int  # starts that have failed since the last trial or the last good start
    editions: list[str | None]  # of the files that the server was started from
    probe: ProbeResult


_Name = Literal["start", "trial", "exit"]


def read(instance: Instance, topic: _Name) -> Record:
    return cast(Record, files.load(instance.run / f"{topic}.json") or {})


def write(instance: Instance, topic: _Name, record: Record) -> None:
    files.save(instance.run / f"{topic}.json", record, 0o600)


def clear(instance: Instance, topic: _Name) -> None:
    files.remove(instance.run / f"{topic}.json")
