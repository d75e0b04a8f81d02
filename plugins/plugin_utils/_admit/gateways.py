"""What a node must not do while a gateway stays as it is."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from .._gateway.access import revoked_before
from .._gateway.old import OldGateway
from .._plan.result import NodePlan, needs_new_routes
from .admission import Admission, Refusals


def gateway_failed(gateway: str) -> str:
    return (
        f"This change needs the gateway {gateway} to change too, and that host has failed, for the reason above. "
        f"Fix {gateway} first, or the gateway's clients would lose access to this node."
    )


def refuse_without_gateway(admission: Admission) -> Refusals:
    failed, skipped = _failed(admission), _skipped(admission)
    if not failed and not skipped:
        return {}
    refusals = {}
    for name in admission.admitted:
        plan = admission.plans[name]
        needs_routes = needs_new_routes(plan.instances)
        if failed and needs_routes:
            refusals[name] = [gateway_failed(failed[0])]
        elif skipped and needs_routes:
            refusals[name] = [
                f"This change needs the gateway {skipped[0]} to change too, but --limit or --tags leaves that out. "
                "Include the gateway, or its clients would lose access to this node."
            ]
    return refusals


def refuse_for_the_gateways_keys(admission: Admission) -> Refusals:
    """A revocation that a run cannot make must not pass for done. And keys that a gateway refuses reach no node."""
    fleet = admission.fleet
    if fleet.missed_revocations:
        return {name: [fleet.missed_revocations[0]] for name in admission.admitted}
    problems = [problem for gateway in fleet.gateways.values() for problem in gateway.key_problems]
    if not problems:
        return {}
    return {name: problems[:1] for name in admission.admitted if any(_changes_keys(admission.plans[name]))}


def refuse_revoked_keys(admission: Admission) -> Refusals:
    """A node takes some keys itself, and remembers none that it has lost."""
    returning, refusals = admission.fleet.returning_keys, {}
    if not returning or admission.fleet.purpose == "rollback":
        return {}
    for name, change in admission.admitted.items():
        for server in change.node.settings.instances:
            instance = admission.plans[name].instances.get(server.name)
            if instance and instance.wanted and not server.replace_keys:
                added = set(instance.wanted.key_tags).difference(instance.running.key_tags if instance.running else ())
                if tags := added.intersection(returning):
                    refusals[name] = [revoked_before(tags, returning)]
    return refusals


def old_gateways_of(admission: Admission) -> list[OldGateway]:
    """One that could go stays after all if its host or a new gateway is refused."""
    failed, old_gateways = _failed(admission), []
    for old in admission.fleet.shape.old_gateways:
        waits_for = [*failed, *({old.host} & admission.changes.keys() - admission.admitted.keys())]
        if not admission.admitted:
            waits_for += admission.changes
        if waits_for and not old.why_it_stays:
            old = old._replace(why_it_stays=f"It goes once {waits_for[0]} is fixed.")
        old_gateways.append(old)
    return old_gateways


def refuse_to_leave_an_old_gateway(admission: Admission) -> Refusals:
    """The inventory has no gateway, so servers would drop the readiness page that an old one still checks."""
    staying = [old for old in admission.fleet.shape.old_gateways if old.why_it_stays and old.holds_nodes]
    if not staying or admission.fleet.purpose != "deploy":
        return {}
    old, refusals = staying[0], {}
    for name, change in admission.admitted.items():
        for instance in change.instances.values():
            if instance.running and instance.running.gated and instance.wanted and not instance.wanted.gated:
                refusals[name] = [
                    f"The inventory has no gateway, but the one on {old.host} stays, and its clients would lose "
                    f"access to this node. {old.why_it_stays}"
                ]
    return refusals


def key_warnings(plan: NodePlan, admission: Admission) -> Iterator[str]:
    stays_as_it_is = _failed(admission) or _skipped(admission)
    if (
        stays_as_it_is
        and any(_changes_keys(plan))
        and any(x.running and x.running.gated for x in plan.instances.values())
    ):
        yield (
            "The keys of this node change, but this run does not update the gateway, which goes on accepting only the "
            "keys that it has now. Run site.yml --tags gateway."
        )


def _failed(admission: Admission) -> list[str]:
    return [*admission.fleet.lost_gateways, *admission.refused_gateways]


def _skipped(admission: Admission) -> Sequence[str]:
    """A look at some nodes tells what a whole run would do to them."""
    return () if admission.fleet.purpose == "inspect" else admission.fleet.skipped_gateways


def _changes_keys(plan: NodePlan) -> Iterator[bool]:
    for instance in plan.instances.values():
        if instance.wanted:
            yield set(instance.wanted.key_tags) != set(instance.running.key_tags if instance.running else ())
