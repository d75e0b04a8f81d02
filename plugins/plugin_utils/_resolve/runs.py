"""The runs that the nodes remember, and their order."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator

from ...module_utils._contracts.history import LastChange
from ...module_utils._contracts.state import InstanceState
from .._plan.hosts import Node

# What a release changed before runs were recorded counts as one run, before all others.
UNRECORDED = LastChange(run="", after=[], kind="replaced", is_undone=False, age=None, keys_like=[])
HANDED_ON = 100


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


def earlier_runs(changes: Iterable[LastChange]) -> list[str]:
    """What a new run follows. A run's own record may be overwritten, so its predecessors are handed on."""
    changes = list(changes)
    found = [change["run"] for change in changes]
    before_those = [run for change in changes for run in change["after"] if run not in found]
    return [*dict.fromkeys(found), *list(dict.fromkeys(before_those))[:HANDED_ON]]


def newest_runs(changes: Iterable[LastChange]) -> list[str]:
    """The newest, followed by any that may be newer.

    A run is newer than all that it found. Only runs that never met are ordered by their nodes' clocks.
    """
    ages: dict[str, float] = {}
    superseded = set()
    for change in changes:
        age = math.inf if change["age"] is None else change["age"]
        ages[change["run"]] = min(age, ages.get(change["run"], math.inf))
        superseded.update(change["after"])
    candidates = sorted(ages.keys() - superseded or ages, key=lambda run: (ages[run], run)) or [UNRECORDED["run"]]
    return [candidates[0], *(run for run in candidates[1:] if ages[run] == math.inf)]
