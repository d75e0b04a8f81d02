"""llama_state on a node. It is no part of a release, so that changing it restarts nothing."""

from __future__ import annotations

import time
from typing import Callable

from .._base import files
from .._base.layout import Instance
from .._contracts.spec import ServerState
from .._system import services
from . import gate, router
from .release import Release


def state_of(instance: Instance) -> ServerState:
    state: ServerState = (files.load(instance.state) or {}).get("state", "serving")
    return state


def enter(instance: Instance, state: ServerState) -> None:
    """Return once its requests have finished, or the release's time for that is up."""
    if state == "serving":
        files.remove(instance.state)
    else:
        files.save(instance.state, {"state": state})
    release = Release.at(instance.active)
    if state == "stopped":
        services.supervisor.disable(instance.unit)
        services.supervisor.stop(instance.unit)
    elif release and release.is_behind_gateway and services.supervisor.is_active(instance.unit):
        set_gate(instance, release)
        if state == "drained":
            wait_until_idle(release, lambda: services.supervisor.is_active(instance.unit))


def set_gate(instance: Instance, release: Release) -> None:
    """For a server that has answered."""
    if release.is_behind_gateway and state_of(instance) == "serving":
        gate.open_gate(instance, [model["alias"] for model in release.served])
    else:
        gate.close_gate(instance)


def wait_until_idle(release: Release, runs: Callable[[], bool]) -> None:
    if release.spec["kind"] == "worker":
        return
    deadline = time.monotonic() + release.spec["drain_timeout"]
    idle = 0
    while idle < 2 and runs() and (left := deadline - time.monotonic()) > 0:
        activities = router.activities(release, min(left, 10)).values()
        idle = idle + 1 if all(each and not each["requests"] for each in activities) else 0
        time.sleep(0.25 if idle else 2)  # faster polling keeps older builds from noticing a client that has gone
