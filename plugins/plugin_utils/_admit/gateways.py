"""What a node must not do while a gateway stays as it is."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from .._plan.result import NodePlan, needs_new_routes
from .admission import Admission, Refusals


def gateway_failed(gateway: str) -> str:
    return (
        f"This change needs the gateway {gateway} to change too, and that has failed. "
        "Fix the gateway first, or its clients would lose access to this node."
    )


def refuse_without_gateway(admission: Admission) -> Refusals:
    failed, skipped = _failed(admission), _skipped(admission)
    if not failed and not skipped:
        return {}
    refusals = {}
    for name in admission.admitted:
        plan = admission.plans[name]
        needs_routes = needs_new_routes(plan.instances)
        drops_a_key = any(old - new for old, new in _keys_behind_gateway(plan))  # the gateway may know only that one
        if failed and needs_routes:
            refusals[name] = [gateway_failed(failed[0])]
        elif skipped and (needs_routes or drops_a_key):
            refusals[name] = [
                f"This change needs the gateway {skipped[0]} to change too, but --limit or --tags leaves that out. "
                "Include the gateway, or its clients would lose access to this node."
            ]
    return refusals


def key_warnings(plan: NodePlan, admission: Admission) -> Iterator[str]:
    stays_as_it_is = _failed(admission) or _skipped(admission)
    if stays_as_it_is and any(old != new for old, new in _keys_behind_gateway(plan)):
        yield (
            "The keys of this node change, but this run does not update the gateway, which goes on accepting only the "
            "keys that it has now. Run site.yml --tags gateway."
        )


def _failed(admission: Admission) -> list[str]:
    return [*admission.fleet.lost_gateways, *admission.refused_gateways]


def _skipped(admission: Admission) -> Sequence[str]:
    """A look at some nodes tells what a whole run would do to them."""
    return () if admission.fleet.purpose == "inspect" else admission.fleet.skipped_gateways


def _keys_behind_gateway(plan: NodePlan) -> Iterator[tuple[set[str], set[str]]]:
    for instance in plan.instances.values():
        if instance.running and instance.wanted and instance.running.gated:
            yield set(instance.running.key_tags), set(instance.wanted.key_tags)
