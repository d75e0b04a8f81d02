"""All settings and all that was read go in, and the plan of the whole fleet comes out. Nothing here touches a host."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ...module_utils._contracts.model import Pin
from ...module_utils._contracts.routes import Route
from .._gateway.plan import Gateway, GatewayPlan, plan_gateway
from .._gateway.routes import route_to
from .._plan.deploy import plan_node
from .._plan.endpoints import listed_endpoint
from .._plan.node_files import agent_path
from .._plan.outcome import NodeOutcome, intended_outcome
from .._plan.result import InstancePlan, Node, NodePlan
from .._plan.rollback import plan_rollback
from .._plan.rollout import batches
from .._settings.reader import Mistake, NodeSettings
from .._sharing.rounds import Stock, Want, common_pins, engine_givers
from .._sharing.stock import compiles_wanted, pins_of, stock_of


class Listed(NamedTuple):
    """A node as the inventory describes it."""

    address: str
    settings: NodeSettings
    mistakes: Sequence[Mistake]


@dataclass(frozen=True)
class Fleet:
    nodes: Mapping[str, Node]
    gateways: Mapping[str, Gateway] = field(default_factory=dict)
    rollback: bool = False
    lost_gateways: Sequence[str] = ()  # they are in the run, but could not be read
    outside: Mapping[str, Listed] = field(default_factory=dict)  # the nodes that are not in the run
    # What an earlier batch or play of the user's has left on other nodes
    earlier_stocks: Mapping[str, Stock] = field(default_factory=dict)
    earlier_outcomes: Mapping[str, NodeOutcome] = field(default_factory=dict)


@dataclass(frozen=True)
class FleetPlan:
    nodes: dict[str, NodePlan]
    gateways: dict[str, GatewayPlan]
    stocks: dict[str, Stock]  # what each node that goes on has and wants
    batches: list[list[str]]


def plan_fleet(fleet: Fleet) -> FleetPlan:
    nodes = {name: plan_rollback(node) for name, node in fleet.nodes.items()} if fleet.rollback else _plan_nodes(fleet)
    gateways = _plan_gateways(fleet, nodes)
    if out := _gateways_out(fleet, nodes, gateways):
        for name, plan in nodes.items():
            _hold_back(name, plan, out, gateways)
        gateways = _plan_gateways(fleet, nodes)
    going = {name: plan for name, plan in nodes.items() if not plan.problems}
    stocks = {
        name: _stock(fleet.nodes[name], [*plan.work.get("engines", []), *plan.work.get("models", [])])
        for name, plan in going.items()
    }
    switching = [name for name, plan in going.items() if plan.work.keys() & {"switch", "tuning", "share_agent"}]
    sizes = fleet.nodes[switching[0]].settings.serial if switching else []
    return FleetPlan(nodes, gateways, stocks, batches({x: plan.serving for x, plan in nodes.items()}, switching, sizes))


def fleet_pins(fleet: Fleet) -> list[Pin]:
    earlier = (pin for stock in fleet.earlier_stocks.values() for pin in stock["pins"])
    return common_pins(
        [*earlier, *(pin for node in fleet.nodes.values() for pin in pins_of(node.settings, node.state))]
    )


def _plan_nodes(fleet: Fleet) -> dict[str, NodePlan]:
    pins = fleet_pins(fleet)
    stocks = {name: _stock(node, _compiles_wanted(node)) for name, node in fleet.nodes.items()}

    def plan(names: Sequence[str]) -> tuple[dict[str, NodePlan], set[str]]:
        givers = engine_givers({**fleet.earlier_stocks, **{name: stocks[name] for name in names}})
        return {x: plan_node(fleet.nodes[x], pins, _givers_to(x, stocks[x], givers)) for x in names}, set(
            givers.values()
        )

    plans, givers = plan(list(fleet.nodes))
    if any(plans[name].problems for name in givers & plans.keys()):  # a node that is refused compiles for nobody
        plans.update(plan([name for name, each in plans.items() if not each.problems])[0])
    return plans


def _compiles_wanted(node: Node) -> list[Want]:
    return compiles_wanted(node.settings, node.state) if node.scope.roles & {"prerequisites", "build"} else []


def _givers_to(name: str, stock: Stock, givers: Mapping[str, str]) -> dict[str, str]:
    return {engine: givers[engine] for want in stock["wants"] for engine in want["needs"] if givers[engine] != name}


def _stock(node: Node, wants: list[Want]) -> Stock:
    return stock_of(node.settings, node.state, str(agent_path(node.state["agents"])), wants)


def _plan_gateways(fleet: Fleet, nodes: Mapping[str, NodePlan]) -> dict[str, GatewayPlan]:
    if not fleet.gateways:
        return {}
    outcomes = {**fleet.earlier_outcomes, **{name: intended_outcome(plan) for name, plan in nodes.items()}}
    return {
        name: plan_gateway(name, each, outcomes, _listed_routes(fleet, name)) for name, each in fleet.gateways.items()
    }


def _listed_routes(fleet: Fleet, gateway: str) -> list[Route | None]:
    return [
        route_to(name, node.address, listed_endpoint(server), name == gateway)
        for name, node in fleet.outside.items()
        for server in node.settings.instances
        if server.model and not node.mistakes
    ]


def _gateways_out(fleet: Fleet, nodes: Mapping[str, NodePlan], gateways: Mapping[str, GatewayPlan]) -> list[str]:
    """Those that this run will not update. A host drops out as a whole, if it is refused as a node or as a gateway."""
    refused = [name for name, plan in gateways.items() if plan.problems or (name in nodes and nodes[name].problems)]
    return [*fleet.lost_gateways, *refused]


def _hold_back(name: str, plan: NodePlan, out: Sequence[str], gateways: Mapping[str, GatewayPlan]) -> None:
    if name in out and not plan.problems:
        plan.problems += gateways[name].problems
    elif not plan.problems and any(map(_needs_new_route, plan.instances.values())):
        plan.problems.append(
            f"This change needs the gateway {out[0]} to change too, and that has failed. "
            "Fix the gateway first, or its clients would lose access to this node."
        )


def _needs_new_route(instance: InstancePlan) -> bool:
    old, new = instance.running, instance.wanted
    if not old or not old.gated:
        return False
    if not new:
        return instance.leaving
    same_keys = not new.key_tags or not old.key_tags or not set(old.key_tags).isdisjoint(new.key_tags)
    return not same_keys or (old.alias, old.host, old.port, old.tls) != (new.alias, new.host, new.port, new.tls)
