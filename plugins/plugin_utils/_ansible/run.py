"""What a run knows about its hosts: what was read, the plan, and how far each has got."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from ...module_utils._contracts.jobs import Ticket
from .._gateway.plan import Gateway, GatewayPlan
from .._plan.outcome import NodeOutcome, Progress, outcome_of
from .._plan.result import Node, NodePlan
from .._settings.reader import Values
from .._settings.scope import Scope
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


class Rollout(NamedTuple):
    nodes: list[str]
    gateways: list[str]  # those that have not failed
    batches: list[list[str]]


VISITS = Topic[Visit]("visit")
NODES = Topic[Node]("node")
NODE_PLANS = Topic[NodePlan]("node plan")
PROGRESS = Topic[Progress]("progress")
STOCKS = Topic[Stock]("stock")
TURNS = Topic[Turn]("turn")
GATEWAYS = Topic[Gateway]("gateway")
GATEWAY_PLANS = Topic[GatewayPlan]("gateway plan")
GATEWAY_PROGRESS = Topic[Progress]("gateway progress")
ROLLOUTS = Topic[Rollout]("rollout")  # only the latest plan's is kept
LATEST = ""


def outcomes(nodes: Iterable[str], checking: bool = False) -> dict[str, NodeOutcome]:
    """The outcomes of the nodes that have a plan."""
    return {node: outcome_of(plan, PROGRESS[node], checking) for node, plan in NODE_PLANS.of(nodes).items()}


def unplanned_nodes(hosts: Iterable[str]) -> dict[str, Node]:
    return NODES.of(host for host in hosts if host not in NODE_PLANS)
