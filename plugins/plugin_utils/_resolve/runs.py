"""The runs that the nodes remember, and their order."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator

from ...module_utils._contracts.history import LastChange
from ...module_utils._contracts.state import InstanceState
from .._plan.hosts import Node

# What a release changed before runs were recorded counts as one run, before all others.
UNRECORDED = LastChange(run="", after=[], kind="replaced", age=None, keys_like=[])


def remembered(node: Node) -> dict[str, InstanceState]:
    """The instances that have a release, and those that were removed and can still return."""
    installed = {name: found for name, found in node.state["instances"].items() if found["release"]}
    return {**installed, **node.state["removed"]}


def change_of(found: InstanceState) -> LastChange:
    return found["change"] or UNRECORDED


def changes_of(nodes: Iterable[Node]) -> Iterator[LastChange]:
    for node in nodes:
        for found in remembered(node).values():
            if found["change"]:
                yield found["change"]


def newest_run(changes: Iterable[LastChange]) -> str:
    """A run is newer than all that it found. Only runs that never met are ordered by their nodes' clocks."""
    ages: dict[str, float] = {}
    superseded = set()
    for change in changes:
        age = math.inf if change["age"] is None else change["age"]
        ages[change["run"]] = min(age, ages.get(change["run"], math.inf))
        superseded.update(change["after"])
    return min(ages, key=lambda run: (run in superseded, ages[run], run), default=UNRECORDED["run"])
