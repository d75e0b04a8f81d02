"""The job for a release that kept crashing during its probation: return to the previous one, or say why not."""

from __future__ import annotations

import time
from typing import Sequence

from .._base import files
from .._base.errors import FleetError
from .._base.layout import Instance
from .._contracts.history import ProbationOutcome
from .._contracts.jobs import ReturnOrder, SwitchRequest
from .._contracts.spec import PlannedMemory, ServerSpec, models_of, returning_spec
from .._system import services
from . import crashes, health, history, maintenance, staging, switch
from .history import History
from .release import Release


def end_probation(instance: Instance) -> None:
    with files.lock("switch"):
        release = Release.at(instance.current)
        past = history.of_release(release) if release else History()
        if release is None or not crashes.has_failed_probation(past) or maintenance.state_of(instance) == "stopped":
            return  # a run has got here first
        try:
            _return(instance, release, past)
        except FleetError as error:
            past = history.of_release(release)  # it may have crashed again meanwhile
            past["outcome"] = _outcome(past, f"The node did not return to the previous release. {error}", False)
            history.write(release, past)
            services.log(past["outcome"]["message"])


def _return(instance: Instance, release: Release, past: History) -> None:
    previous = Release.at(instance.previous)
    if previous is None or past["change"]["kind"] != "replaced":
        raise FleetError("There is none. Change the settings, and run site.yml.")
    spec = returning_spec(release.server_spec, previous.server_spec)
    if difference := difference_for_clients(release.server_spec, spec):
        raise FleetError(f"That one has {difference}.")
    if previous.has_lost_its_engine():
        raise FleetError("The executable that it ran has been replaced. Put the earlier one back, and run site.yml.")
    if not fits(
        previous.manifest["memory"], release.manifest["memory"], _memory_beside(instance), past["change"]["room"]
    ):
        raise FleetError("That one does not fit in memory beside the other servers of this node.")
    all_keys = list(range(len(release.secrets()["keys"])))
    order = ReturnOrder(
        instance=instance.name, like=instance.name, gated=spec["gated"], keeps_own_keys=False, key_places=all_keys
    )
    returning, _is_new = staging.write_previous(order, services.log)
    outcome = _outcome(past, "The node returned to the previous release by itself.", True)
    request = SwitchRequest(
        releases={instance.name: returning.name}, rolling_back=True, is_partial=True, probation_outcome=outcome
    )
    switch.switch_with_lock(request, services.log)
    services.log(outcome["message"])


def difference_for_clients(current: ServerSpec, previous: ServerSpec) -> str | None:
    """No gateway and no worker follows a return, and nobody has agreed to another model."""
    if _names(current) != _names(previous):
        return "other names for its models"
    if _model_files(current) != _model_files(previous):
        return "other model files"
    if _address(current) != _address(previous):
        return "another address, port or protocol"
    if current["keyed"] != previous["keyed"]:
        return "keys, and this one has none"
    if current["workers"] != previous["workers"]:
        return "other workers"
    return None


def _names(spec: ServerSpec) -> dict[str, set[str]]:
    return {model["alias"]: set(model["other_names"]) for model in models_of(spec)}


def _model_files(spec: ServerSpec) -> set[tuple[str, str, str | None]]:
    """Weights, projectors and adapters. A template or a grammar is a setting."""
    return {
        (model["alias"], file["role"], file["sha256"])
        for model in models_of(spec)
        for file in model["files"]
        if file["role"] in ("model", "mmproj") or file["name"].lower().endswith(".gguf")
    }


def _address(spec: ServerSpec) -> tuple[str, int, bool]:
    return spec["host"], spec["port"], spec["tls"]


def fits(wanted: PlannedMemory, freed: PlannedMemory, beside: Sequence[PlannedMemory], room: PlannedMemory) -> bool:
    fits_main = wanted["main"] <= max(freed["main"], room["main"] - sum(other["main"] for other in beside))
    fits_gpu = wanted["gpu"] <= max(freed["gpu"], room["gpu"] - sum(other["gpu"] for other in beside))
    return fits_main and fits_gpu


def _memory_beside(instance: Instance) -> list[PlannedMemory]:
    others = [other for other in Instance.all() if other.name != instance.name]
    releases = [Release.at(other.current) for other in others if maintenance.state_of(other) != "stopped"]
    return [release.manifest["memory"] for release in releases if release]


def _outcome(past: History, result: str, returned: bool) -> ProbationOutcome:
    last = health.explained(past["crashes"][-1])
    failure = f"Its new release crashed or hung {crashes.STRIKES} times during its probation. {last['cause']}"
    return ProbationOutcome(time=time.time(), returned=returned, message=f"{failure} {result}", log=last["log"])
