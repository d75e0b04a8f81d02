"""Which of the planned batches go ahead, once staging has shown which hosts have failed."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from .._plan.outcome import Progress
from .._plan.rollout import Order

KEYS_AT_GATEWAY = (
    "The keys of this node change, but this run does not update the gateway, which goes on accepting only the keys "
    "that it has now. Run site.yml --tags gateway."
)


class Rollout(NamedTuple):
    nodes: list[str]
    gateways: list[str]  # those that go on
    order: Order
    need_gateway: list[str]  # the nodes whose change needs new routes
    lending: Sequence[str] = ()  # the nodes that have a worker, or are to get one
    compiles: bool = False  # on some node, so that downloads are worth starting early


def held_back(rollout: Rollout, progress: Mapping[str, Progress], failed_gateways: Sequence[str]) -> dict[str, str]:
    """The staged nodes that must not switch after all, each with the reason."""
    held = {node: gateway_failed(failed_gateways[0]) for node in rollout.need_gateway} if failed_gateways else {}
    for node in (node for batch in rollout.order.batches for node in batch):
        for model, successors in rollout.order.successors.get(node, {}).items():
            if not any(
                progress[each].staged and not progress[each].failure and each not in held for each in successors
            ):
                held[node] = f"{model} was to move to {successors[0]}, which has failed. Fix that node first."
    return {node: reason for node, reason in held.items() if progress[node].staged and not progress[node].switched}


def ready_batches(rollout: Rollout, progress: Mapping[str, Progress], held: Collection[str]) -> list[list[str]]:
    batches = [
        [node for node in batch if progress[node].staged and node not in held] for batch in rollout.order.batches
    ]
    return [batch for batch in batches if batch]


def gateway_failed(gateway: str) -> str:
    return (
        f"This change needs the gateway {gateway} to change too, and that has failed. "
        "Fix the gateway first, or its clients would lose access to this node."
    )


def gateway_skipped(gateway: str) -> str:
    return (
        f"This change needs the gateway {gateway} to change too, but --limit or --tags leaves that out. "
        "Include the gateway, or its clients would lose access to this node."
    )
