"""Stage 3: the hosts that go on.

A refusal can cause another: a head, then its former worker, then the node that its model was to leave. So the rules
are applied again after each refusal, until none finds anything.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from .._plan.result import NodePlan
from .._resolve.fleet import aliases_of
from .._resolve.wishes import ResolvedFleet
from .._sharing.rounds import subject_of
from .._size.stage import SizedNode
from . import gateways, names, slices, workers
from .admission import Admission, Refusals
from .availability import ANY_KEY
from .change import change_of


def admit(resolved: ResolvedFleet, sized: Mapping[str, SizedNode]) -> Admission:
    changes = {name: change_of(node, sized) for name, node in sized.items()}
    plans = {
        name: NodePlan(change.node.address, instances=change.instances, problems=change.problems)
        for name, change in changes.items()
    }
    admission = Admission(resolved.fleet, changes, {**plans, **resolved.externals})
    while narrower := _with_next_refusals(admission):
        admission = narrower
    return admission


def _with_next_refusals(admission: Admission) -> Admission | None:
    for rule in _RULES:
        if refusals := {name: problems for name, problems in rule(admission).items() if problems}:
            refused = {name: replace(admission.plans[name], problems=problems) for name, problems in refusals.items()}
            return replace(admission, plans={**admission.plans, **refused})
    # Gateways come last, as their routes follow from the nodes that go on.
    refused_gateways = {name: plan for name, plan in admission.gateways.items() if plan.problems}
    if len(refused_gateways) > len(admission.refused_gateways):
        return replace(admission, refused_gateways=refused_gateways)
    return None


def _refuse_new_clashes(admission: Admission) -> Refusals:
    refusals = defaultdict(list)
    for clash in names.clashes(admission):
        if clash.is_new and not admission.plans[clash.node].problems:
            refusals[clash.node].append(clash.message)
    return refusals


def _refuse_what_nobody_can_make(admission: Admission) -> Refusals:
    """The best suited node compiles or converts for all. So if that one cannot, none can."""
    refusals = defaultdict(list)
    unable = {}
    for name, change in admission.admitted.items():
        for want, supplier in admission.supplies[name]:
            is_made_now = want["kind"] == "model" or "build" in change.node.scope.roles
            if (
                supplier.way == "origin"
                and want["refusal"]
                and (is_made_now or not change.node.state["hardware"]["apt"])
            ):
                refusals[name].append(want["refusal"])
                unable[subject_of(want)] = f"On {name}, the roomiest node: {want['refusal']}"
    for name in admission.admitted:
        for want, supplier in admission.supplies[name]:
            if supplier.way == "neighbour" and subject_of(want) in unable:
                own_reason = want["refusal"] if want["kind"] == "engine" else ""
                refusals[name].append(own_reason or unable[subject_of(want)])
    return refusals


def _refuse_to_drop_last_copies(admission: Admission) -> Refusals:
    """A model stays on its last node, if it is to move to one that does not change."""
    awaited = _awaited_models(admission)
    if not awaited:
        return {}
    availability, refusals = admission.availability, {}
    for name in admission.admitted:
        clients = [client for replica in availability.now.on(name) for client in availability.clients_of(replica)]
        lost = [
            client.model
            for client in clients
            if client.key == ANY_KEY and client.model in awaited and not availability.after.who_can_serve(client)
        ]
        refusals[name] = [
            f"This is the last node of {model}. That is to move to {awaited[model]}." for model in dict.fromkeys(lost)
        ]
    return refusals


def _awaited_models(admission: Admission) -> dict[str, str]:
    """The models that the inventory gives to a node which does not get them in this run, each with that node."""
    fleet, awaited = admission.fleet, {}
    if fleet.purpose == "rollback":  # it does not follow the inventory
        return {}
    if fleet.gateways:  # only a gateway can tell whether those nodes have their models already
        for name, models in fleet.unread_models.items():
            # An external server is read over HTTP, and so may be known to have its model.
            serving = {replica.model for replica in admission.availability.now.on(name) if name in fleet.externals}
            lacking = [model for model in models if model not in serving]
            awaited.update(dict.fromkeys(lacking, f"{name}, which this run has not read. Include it"))
    for name, change in admission.changes.items():
        if name not in admission.admitted:
            serving = {replica.model for replica in admission.availability.now.on(name)}
            lacking = [model for model in aliases_of(change.node.settings) if model not in serving]
            awaited.update(dict.fromkeys(lacking, f"{name}, which is refused. Fix that node first"))
    return awaited


_RULES = (
    _refuse_new_clashes,
    slices.refuse_in_a_slice,
    gateways.refuse_for_the_gateways_keys,
    gateways.refuse_revoked_keys,
    gateways.refuse_without_gateway,
    gateways.refuse_to_leave_an_old_gateway,
    workers.refuse_without_workers,
    workers.refuse_while_lending,
    _refuse_what_nobody_can_make,
    _refuse_to_drop_last_copies,
    workers.refuse_to_stop_for_a_trial,
    workers.refuse_to_make_way_in_vain,
)
