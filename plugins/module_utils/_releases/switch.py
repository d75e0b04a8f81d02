"""The switch job: give each new release its one trial, and report how that went.

A release's safety does not depend on this job, which only links `next` and restarts the unit.
"""

from __future__ import annotations

import time
from typing import Any

from .._base import files
from .._base.errors import FleetError
from .._base.layout import Instance
from .._server.probe import ProbeResult
from .._system import ports, systemd
from .._system.jobs import Outcome, Report
from .._system.process import attempt
from . import health, prune, surroundings
from .release import Release


def switch_instances(request: dict[str, Any], secrets: dict[str, Any], report: Report) -> Outcome:
    probes, restarted = {}, False
    with files.lock("switch"):
        staged = {name: _staged(Instance(name), release) for name, release in request["releases"].items()}
        leaving = [Instance(name) for name in request.get("remove", [])]
        try:
            surroundings.begin(list(staged), request.get("unit"))
            for instance in leaving:
                if (release := Release.at(instance.current)) and systemd.is_active(instance.unit):
                    surroundings.displace(instance.unit, release.spec["port"])
            # Those that give memory back go before those that take more.
            for name in sorted(staged, key=lambda name: _growth(Instance(name), staged[name])):
                probe = None if "unit" in request else _already_serving(Instance(name), staged[name], request)
                restarted |= probe is None
                probes[name] = probe or _switch(Instance(name), staged[name], request, report)
                surroundings.retire_displaced(staged[name].spec["port"])
            surroundings.keep(request.get("unit"))
        finally:
            surroundings.restore()
        prune.prune(leaving)
        probes.update({name: _prove_bystander(Instance(name)) for name in request.get("bystanders", [])})
    return {"changed": restarted or bool(leaving) or "unit" in request, "probes": probes}


def recover() -> None:
    """Runs after every switch job, even one that was killed."""
    with files.lock("switch"):
        surroundings.restore()


def _staged(instance: Instance, name: str) -> Release:
    release = Release.at(instance.releases / name)
    if release is None or None in release.editions():
        raise FleetError(f"Another run has replaced the release that was staged for {instance.name}. Run this again.")
    return release


def _growth(instance: Instance, release: Release) -> int:
    current = Release.at(instance.current)
    return int(sum(release.manifest["memory"].values()) - (sum(current.manifest["memory"].values()) if current else 0))


def _already_serving(instance: Instance, release: Release, request: dict[str, Any]) -> ProbeResult | None:
    """The plan could not know: a file may have turned out whole, or another run got here first."""
    unit = systemd.status(instance.unit)
    seen_failing = unit["InvocationID"] == request.get("failing", {}).get(instance.name)
    if seen_failing or files.target_of(instance.current) != release.path or health.is_stale(instance, release):
        return None
    return health.examine(instance, release, unit)["probe"]


def _prove_bystander(instance: Instance) -> ProbeResult:
    release = Release.at(instance.current)
    found = health.examine(instance, release, systemd.status(instance.unit)) if release else None
    if found and found["probe"]:
        return found["probe"]
    problem = found["problem"] if found else "It has no release."
    raise FleetError(f"The switch went through, but the instance {instance.name} beside it does not answer. {problem}")


def _switch(instance: Instance, release: Release, request: dict[str, Any], report: Report) -> ProbeResult:
    alias, port = release.spec["alias"], release.spec["port"]
    if rival := request.get("take_over", {}).get(instance.name):
        surroundings.displace(rival, port)
    owner = ports.owner_of(release.spec["host"], port)
    if owner and owner["instance"] != instance.name:
        raise FleetError(f"{ports.refusal(port, owner)} {alias} was not restarted.")
    before = Release.at(instance.current)
    if before and request.get("rolling_back"):
        files.link(instance.rejected, before.path)  # it counts only once something else is current

    report(f"starting {alias}")
    if proof := _try(instance, release):
        if not request.get("rolling_back") and not (before and before.runs_as(release)):
            files.remove(instance.rejected)
        return proof
    trial = (files.load(instance.run / "trial.json") or {}).get("invocation")
    cause = health.failure_of(instance, release, trial) if trial else health.failure_to_spawn(instance)
    report(f"{alias} did not start, so the previous release is being brought back. {cause.splitlines()[-1]}")
    raise FleetError(f"{alias} did not start:\n{cause}\n{_fall_back(instance)}")


def _try(instance: Instance, release: Release) -> ProbeResult | None:
    if not systemd.is_active(instance.unit):
        attempt(["systemctl", "stop", instance.unit], timeout=None)  # or one of its own retries could take the trial
    files.remove(instance.run / "trial.json")
    files.link(instance.next, release.path)
    attempt(["systemctl", "restart", instance.unit], timeout=None)
    files.remove(instance.next)
    trial = files.load(instance.run / "trial.json") or {}
    start = files.load(instance.run / "start.json") or {}
    return start.get("probe") if trial and start.get("invocation") == trial["invocation"] else None


def _fall_back(instance: Instance) -> str:
    """Wait for `current` to come back, and say what clients have now."""
    current = Release.at(instance.current)
    if current is None:
        attempt(["systemctl", "stop", instance.unit], timeout=None)
        attempt(["systemctl", "reset-failed", instance.unit])
    restored = "".join(f" {unit} is running again." for unit in surroundings.restore())
    if current is None:
        return f"This instance has no earlier release, and is stopped.{restored}"
    deadline = time.monotonic() + current.spec["start_timeout"] + 30
    while not systemd.is_active(instance.unit):
        if time.monotonic() > deadline or health.failures(instance) > 1:
            return "The last good release does not start either: THIS SERVER IS DOWN. systemd keeps trying."
        time.sleep(0.5)
    return f"The previous release is serving again.{restored}"
