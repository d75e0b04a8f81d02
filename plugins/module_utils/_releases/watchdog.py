"""Restart a server that is alive but stuck. /health cannot tell: it is a constant."""

from __future__ import annotations

import time
from typing import TypedDict

from .._base import files
from .._base.layout import Instance
from .._server.client import Activity
from .._system import systemd
from .release import Release

ANSWER_SECONDS = 10


class Observation(TypedDict):
    invocation: str
    decoded: int | None
    stalled_since: float | None


def watch(instance: Instance) -> None:
    unit, release = systemd.status(instance.unit), Release.at(instance.active)
    if unit["ActiveState"] != "active" or release is None:
        return
    limit = release.spec["stall_timeout"]
    activity = release.server().activity(min(ANSWER_SECONDS, limit))
    notes = instance.run / "watch.json"
    seen = observe(files.load(notes), unit["InvocationID"], activity, time.monotonic())
    files.save(notes, seen)
    still_the_same = systemd.status(instance.unit) == unit  # and not draining
    if seen["stalled_since"] is not None and time.monotonic() - seen["stalled_since"] >= limit and still_the_same:
        systemd.log(f"ending a server that is stuck, with no progress for {limit} s", "stuck")
        systemd.systemctl("kill", "--kill-who=main", "--signal=KILL", instance.unit)


def observe(last: Observation | None, invocation: str, activity: Activity | None, now: float) -> Observation:
    """A server is healthy if it sleeps, is idle, or has computed a batch since the last check."""
    if last is None or last["invocation"] != invocation:
        last = {"invocation": invocation, "decoded": None, "stalled_since": None}
    well = activity and (activity["asleep"] or not activity["requests"] or activity["decoded"] != last["decoded"])
    return {
        "invocation": invocation,
        "decoded": activity["decoded"] if activity else last["decoded"],
        "stalled_since": None if well else last["stalled_since"] or now,
    }
