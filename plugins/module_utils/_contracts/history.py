"""What a node remembers of an instance: the run that last changed it, and how it has fared since."""

from __future__ import annotations

from typing import Literal, TypedDict

from .spec import PlannedMemory

# `installed` is a part of a node's first install, and `added` is any later instance.
ChangeKind = Literal["installed", "added", "replaced", "removed"]
CrashKind = Literal["crash", "hang", "memory", "worker"]


class RunOrder(TypedDict):
    """What a run tells a node about itself. It holds no time, as the controller's clock may be wrong."""

    name: str
    after: list[str]  # the runs that it found on the nodes that it read
    is_first_install: bool
    probation: dict[str, int]  # seconds, by instance
    room: PlannedMemory  # for all the node's servers


class LastChange(TypedDict):
    run: str
    after: list[str]
    kind: ChangeKind
    is_undone: bool
    age: float | None  # in seconds, unless the node's clock has been set back since
    keys_like: list[str]  # if it was removed, the instances that had the same keys


class Crash(TypedDict):
    time: float  # seconds since the epoch, by the node's clock
    kind: CrashKind
    cause: str
    log: str  # its last lines


class ProbationOutcome(TypedDict):
    """Of a release that kept crashing during its probation."""

    time: float
    returned: bool  # the node has gone back to the previous release
    message: str
    log: str


def how_to_go_back(host: str, instance: str) -> str:
    """Where the node has not returned by itself. A plain rollback might undo a later change of another server."""
    return f"To go back all the same, run rollback.yml with llama_undo={host}/{instance}."
