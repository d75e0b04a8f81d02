"""What site.yml would do to a node, found without the network."""

from __future__ import annotations

from typing import Any

from ...module_utils._base.errors import FleetError
from ...module_utils._contracts.model import Projector, Resolution, Source, describe
from .._settings.reader import NodeSettings, ServerSettings
from .deploy import make_plan
from .result import Plan

_NOT_PINNED = "not pinned"


def drift_of(settings: NodeSettings, state: dict[str, Any]) -> Plan:
    lookups = []

    def stay_offline(server: ServerSettings, model: Source, mmproj: Projector) -> Resolution:
        lookups.append(f"look up {describe(model)}, and serve it as {server.name}")
        raise FleetError(_NOT_PINNED)

    answering = {name: _as_if_answering(found) for name, found in state["instances"].items()}
    plan = make_plan(settings, {**state, "instances": answering}, stay_offline)
    return Plan(
        # Instances share the memory, so the other steps depend on the size of the unknown model.
        steps=lookups or plan.steps,
        problems=[problem for problem in dict.fromkeys(plan.problems) if problem != _NOT_PINNED],
        warnings=plan.warnings,
    )


def _as_if_answering(found: dict[str, Any]) -> dict[str, Any]:
    """A server that is down has a diagnosis of its own, and has not drifted for that."""
    if found["probe"] or not found["release"]:
        return found
    return {**found, "probe": {"model": found["release"]["spec"]["alias"]}}
