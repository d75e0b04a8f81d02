"""The switch job: give each new release its one trial, and report how that went.

A release's safety does not depend on this job, which only links `next` and restarts the unit.
"""

from __future__ import annotations

from pathlib import Path

from .._base import files
from .._base.errors import FleetError
from .._base.layout import Instance
from .._contracts.jobs import JobSecrets, Outcome, ProofRequest, Report, SwitchRequest
from .._contracts.probe import ProbeResult
from .._contracts.state import port_refusal
from .._system import ports, systemd
from .._system.process import attempt
from . import agents, health, prune, records, surroundings
from .release import Release


def switch_instances(request: SwitchRequest, secrets: JobSecrets, report: Report) -> Outcome:
    probes, restarted = {}, False
    with files.lock("switch"):
        agents.adopt_shared()
        staged = {name: _staged(Instance(name), release) for name, release in request["releases"].items()}
        leaving = [Instance(name) for name in request.get("remove", [])]
        try:
            surroundings.begin(list(staged), request.get("unit"))
            for instance in leaving:
                if (release := Release.at(instance.current)) and systemd.is_active(instance.unit):
                    surroundings.displace(instance.unit, release.spec["port"])
            # Instances that will use less memory restart before those that will use more.
            for name in sorted(staged, key=lambda name: _growth(Instance(name), staged[name])):
                probe = None if "unit" in request else _already_serving(Instance(name), staged[name], request)
                restarted |= probe is None
                probes[name] = probe or _switch(Instance(name), staged[name], request, report)
                surroundings.retire_displaced(staged[name].spec["port"])
            surroundings.keep(request.get("unit"))
        finally:
            surroundings.restore()
        prune.prune(leaving)
        probes.update({name: _prove(Instance(name), "The switch succeeded") for name in request.get("bystanders", [])})
    return {"changed": restarted or bool(leaving) or "unit" in request, "probes": probes}


def prove_instances(request: ProofRequest, secrets: JobSecrets, report: Report) -> Outcome:
    """The job after a tuning that no switch follows. It may have rebooted the node."""
    probes = {}
    for instance in map(Instance, request["instances"]):
        if release := Release.at(instance.current):
            health.wait_until_started(instance, release)
        probes[instance.name] = _prove(instance, "The tuning was applied")
    return {"changed": False, "probes": probes}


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
    return _planned_bytes(release) - (_planned_bytes(current) if current else 0)


def _planned_bytes(release: Release) -> int:
    return release.manifest["memory"]["main"] + release.manifest["memory"]["gpu"]


def _agent_for(release: Release, request: SwitchRequest) -> Path:
    """A rollback goes back to the release's own agent too."""
    return (agents.agent_of(release) if request.get("rolling_back") else None) or agents.running()


def _already_serving(instance: Instance, release: Release, request: SwitchRequest) -> ProbeResult | None:
    """The plan could not know: a file may have been intact after all, or another run got here first."""
    unit = systemd.status(instance.unit)
    seen_failing = unit["InvocationID"] == request.get("failing", {}).get(instance.name)
    if (
        seen_failing
        or not _is_current(instance, release, _agent_for(release, request))
        or health.is_stale(instance, release)
    ):
        return None
    return health.examine(instance, release, unit)["probe"]


def _is_current(instance: Instance, release: Release, agent: Path) -> bool:
    # A release that is rolled back under an older unit file may get no link.
    return files.target_of(instance.current) == release.path and agents.agent_of(release) in (agent, None)


def _prove(instance: Instance, done: str) -> ProbeResult:
    release = Release.at(instance.current)
    found = health.examine(instance, release, systemd.status(instance.unit)) if release else None
    if found and found["probe"]:
        return found["probe"]
    trouble = (found and found["trouble"]) or health.NO_RELEASE
    raise FleetError(f"{done}, but the instance {instance.name} does not answer. {trouble['message']}")


def _switch(instance: Instance, release: Release, request: SwitchRequest, report: Report) -> ProbeResult:
    alias, port = release.spec["alias"], release.spec["port"]
    if rival := request.get("take_over", {}).get(instance.name):
        surroundings.displace(rival, port)
    owner = ports.owner_of(release.spec["host"], port)
    if owner and owner["instance"] != instance.name:
        raise FleetError(f"{port_refusal(port, owner)} {alias} was not restarted.")
    before = Release.at(instance.current)
    if before and request.get("rolling_back"):
        files.link(instance.rejected, before.path)  # it counts only once something else is current

    report(f"starting {alias}")
    if proof := _try(instance, release, _agent_for(release, request)):
        if not request.get("rolling_back") and not (before and before.runs_as(release)):
            files.remove(instance.rejected)
        return proof
    trial = records.read(instance, "trial").get("invocation")
    cause = health.failure_of(instance, release, trial) if trial else health.failure_to_spawn(instance)
    if before:
        report(f"{alias} did not start, so the previous release is starting again")
    raise FleetError(f"{alias} did not start:\n{cause}\n{_fall_back(instance)}")


def _try(instance: Instance, release: Release, agent: Path) -> ProbeResult | None:
    if not systemd.is_active(instance.unit):
        attempt(["systemctl", "stop", instance.unit], timeout=None)  # or one of its own retries could take the trial
    records.clear(instance, "trial")
    files.link(instance.next, release.path)
    files.link(instance.next_agent, agent)
    attempt(["systemctl", "restart", instance.unit], timeout=None)
    files.remove(instance.next_agent)
    files.remove(instance.next)
    trial, start = records.read(instance, "trial"), records.read(instance, "start")
    passed = trial and start.get("invocation") == trial["invocation"] and _is_current(instance, release, agent)
    return start["probe"] if passed else None


def _fall_back(instance: Instance) -> str:
    """Wait for `current` to come back, and say what clients have now."""
    current = Release.at(instance.current)
    if current is None:
        attempt(["systemctl", "stop", instance.unit], timeout=None)
        attempt(["systemctl", "reset-failed", instance.unit])
    restored = "".join(f" {unit} is running again." for unit in surroundings.restore())
    if current is None:
        return f"This instance has no earlier release, and is stopped.{restored}"
    if not health.wait_until_started(instance, current):
        return "The last good release does not start either: THIS SERVER IS DOWN. systemd keeps trying."
    return f"The previous release is serving again.{restored}"
