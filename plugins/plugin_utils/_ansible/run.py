"""What a run knows about its hosts: what was read, the plan, and how far each has got."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

from ...module_utils._contracts.jobs import SwitchRequest, Ticket
from .._fleet.rollout import Rollout, held_back, ready_batches
from .._fleet.workers import retirement, why_not_ready
from .._gateway.host import Gateway
from .._gateway.plan import GatewayPlan
from .._plan.outcome import NodeOutcome, Progress, outcome_of
from .._plan.result import External, Node, NodePlan
from .._settings.scope import Scope
from .._settings.typed import Values
from .._sharing.rounds import Stock, Want
from .scratch import Topic


class Visit(NamedTuple):
    """Why a host was last read. Another role can use that plan if it is in the same play and has the same settings."""

    play: str
    given: Values
    scope: Scope
    as_node: bool
    as_gateway: bool


@dataclass
class Turn:
    """A node's part in one round of sharing."""

    want: Want
    picture: str  # a summary of all stocks, to detect a round that made no progress
    giver: str
    ticket: Ticket | None = None
    job: str = ""
    progress: str = ""
    out_of_reach: str = ""  # why the node cannot fetch it itself
    from_controller: bool = False


VISITS = Topic[Visit]("visit")
NODES = Topic[Node]("node")
EXTERNALS = Topic[External]("external")
NODE_PLANS = Topic[NodePlan]("node plan")
PROGRESS = Topic[Progress]("progress")
STOCKS = Topic[Stock]("stock")
TURNS = Topic[Turn]("turn")
GATEWAYS = Topic[Gateway]("gateway")
GATEWAY_PLANS = Topic[GatewayPlan]("gateway plan")
GATEWAY_PROGRESS = Topic[Progress]("gateway progress")
ROLLOUTS = Topic[Rollout]("rollout")  # only the latest plan's is kept
LATEST = ""

_NODE_FAILURES = {
    "unreachable": "The node became unreachable before its restart. Run the playbook again when it is back.",
    "failed": "The switch failed, for the reason above. No later batch was restarted.",
}
_GATEWAY_FAILURES = {
    "unreachable": "The gateway became unreachable, and was not updated. Run the playbook again when it is back.",
    "failed": "The gateway was not updated or does not reach its nodes, for the reason above.",
}


def outcomes(nodes: Iterable[str], checking: bool = False, settled: bool = False) -> dict[str, NodeOutcome]:
    """The outcomes of the nodes that have a plan."""
    return {node: outcome_of(plan, PROGRESS[node], checking, settled) for node, plan in NODE_PLANS.of(nodes).items()}


def unplanned_nodes(hosts: Iterable[str]) -> dict[str, Node]:
    return NODES.of(host for host in hosts if host not in NODE_PLANS)


def ready_gateways() -> list[str]:
    """Those of the latest plan that have the routes to the staged servers."""
    rollout = ROLLOUTS.get(LATEST)
    return [name for name in rollout.gateways if GATEWAY_PROGRESS[name].switched] if rollout else []


def batches() -> list[list[str]]:
    """Those that go ahead. A node that is held back gets the reason as its refusal."""
    rollout = ROLLOUTS.get(LATEST)
    if rollout is None or not rollout.order.batches:
        return []
    progress, ready = PROGRESS.of(rollout.nodes), ready_gateways()
    held = held_back(rollout, progress, [name for name in rollout.gateways if name not in ready])
    if rollout.lending:
        ready_heads = [node for batch in rollout.order.batches for node in batch if progress[node].staged]
        held.update({x: reason for x in ready_heads if not progress[x].switched and (reason := workers_not_ready(x))})
    for node, reason in held.items():
        PROGRESS[node] = replace(progress[node], failure="refused", message=f"{reason}\nNothing was restarted.")
    return ready_batches(rollout, progress, held)


def lending() -> list[str]:
    """The nodes whose worker is to start or to be tried, as its head is ready to switch."""
    rollout = ROLLOUTS.get(LATEST)
    works = {
        node: plan.work["lend"]
        for node, plan in NODE_PLANS.of(rollout.lending if rollout else []).items()
        if "lend" in plan.work
    }
    return [node for node, work in works.items() if PROGRESS[node].staged and PROGRESS[work["head"]["node"]].staged]


def workers_not_ready(head: str) -> str | None:
    plan = NODE_PLANS[head]
    members = [head, *(x["node"] for each in plan.instances.values() if each.wanted for x in each.wanted.workers)]
    return why_not_ready(head, {head: plan}, PROGRESS.of(members))


def retirement_of(node: str) -> SwitchRequest | None:
    members = [node, *(each.head["node"] for each in NODE_PLANS[node].lent.values() if each.head)]
    return retirement(node, NODE_PLANS.of(members), PROGRESS.of(members))


def failures(host: str) -> list[str]:
    """Why a host that is still in the run must fail at its end."""
    found = []
    for progress, texts in ((PROGRESS.get(host), _NODE_FAILURES), (GATEWAY_PROGRESS.get(host), _GATEWAY_FAILURES)):
        if progress and progress.failure:
            found.append(texts.get(progress.failure) or progress.message)
    return [text for text in found if text]
