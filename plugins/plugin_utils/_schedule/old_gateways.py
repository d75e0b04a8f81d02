"""When an old gateway ends, and what the plan says of it."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from ...module_utils._contracts.shape import FleetNote
from .._admit.admission import Admission
from .._admit.gateways import old_gateways_of
from .._gateway.old import OldGateway
from .._plan.result import NodePlan


@dataclass(frozen=True)
class Reshaping:
    """It follows once every gateway of the inventory has answered."""

    endings: Mapping[str, OldGateway] = field(default_factory=dict)  # by host
    notes: Mapping[str, FleetNote] = field(default_factory=dict)  # by node, where they change
    known: Collection[str] = ()
    drain_timeout: int = 0

    @property
    def hosts(self) -> list[str]:
        return list(dict.fromkeys([*self.endings, *self.notes]))


def reshaping_of(admission: Admission, going: Sequence[str]) -> Reshaping:
    """`going` are the gateways that go on."""
    fleet = admission.fleet
    if fleet.lost_gateways or fleet.skipped_gateways or len(going) < len(fleet.gateways):
        return Reshaping()
    endings = {old.host: old for old in old_gateways_of(admission) if not old.why_it_stays}
    notes = {
        name: note
        for name, note in fleet.shape.notes.items()
        if name in admission.admitted and (endings or note != fleet.nodes[name].state["note"])
    }
    timeouts = [server.drain_timeout for node in fleet.nodes.values() for server in node.settings.instances]
    return Reshaping(endings, notes, fleet.shape.known, max(timeouts, default=0))


def announced(plans: Mapping[str, NodePlan], admission: Admission, reshaping: Reshaping) -> dict[str, NodePlan]:
    """One on a host of its own has no plan, so a node tells of it."""
    plans, successors = dict(plans), " and ".join(admission.fleet.gateways)
    for old in old_gateways_of(admission):
        name = old.host if old.host in admission.changes else next(iter(admission.admitted or admission.changes))
        plan = plans[name]
        if old.host in reshaping.endings:
            when = f", once the gateway on {successors} answers" if successors else ""
            step = f"remove the old gateway on {old.host}{when}. Its URL {old.url} ends"
            plans[name] = replace(plan, steps=[*plan.steps, step])
        else:
            warning = f"{old.host} is not in llama_gateway, but its gateway at {old.url} stays. {old.why_it_stays}"
            plans[name] = replace(plan, warnings=[*plan.warnings, warning.strip()])
    return plans
