"""All settings and all that was read go in, and the plan of the whole fleet comes out. Nothing here touches a host."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from ...module_utils._contracts.model import Pin
from ...module_utils._contracts.spec import models_of
from .._gateway.host import Gateway
from .._gateway.plan import GatewayPlan, plan_gateway
from .._plan.deploy import plan_node
from .._plan.external import plan_external
from .._plan.node_files import agent_path
from .._plan.outcome import NodeOutcome, intended_outcome
from .._plan.result import External, Node, NodePlan
from .._plan.rollback import plan_rollback
from .._plan.rollout import Change, Order, order_of
from .._settings.typed import NodeSettings
from .._sharing.rounds import Stock, Want, common_pins, engine_givers
from .._sharing.stock import compiles_wanted, pins_of, stock_of
from . import checks, workers
from .conversions import plan_conversions
from .locked_engines import with_locked_engines
from .rollout import KEYS_AT_GATEWAY, Rollout, gateway_failed, gateway_skipped
from .twins import with_twins
from .versions import with_versions


@dataclass(frozen=True)
class Fleet:
    nodes: Mapping[str, Node]
    gateways: Mapping[str, Gateway] = field(default_factory=dict)
    rollback: bool = False
    lost_gateways: Sequence[str] = ()  # they are in the run, but could not be read
    skipped_gateways: Sequence[str] = ()  # --limit or --tags leaves them out
    unread_models: Mapping[str, Sequence[str]] = field(default_factory=dict)  # as listed for the other nodes
    unread_keys: Mapping[str, Sequence[str]] = field(default_factory=dict)  # likewise, as tags
    unread_workers: Collection[str] = ()  # the nodes that those list as their workers
    externals: Mapping[str, External] = field(default_factory=dict)
    # What an earlier batch or play of the user's has left on other nodes
    earlier_stocks: Mapping[str, Stock] = field(default_factory=dict)
    earlier_outcomes: Mapping[str, NodeOutcome] = field(default_factory=dict)


@dataclass(frozen=True)
class FleetPlan:
    nodes: dict[str, NodePlan]
    gateways: dict[str, GatewayPlan]
    stocks: dict[str, Stock]  # what each node that goes on has and wants
    rollout: Rollout
    settled: Mapping[str, Node]  # the nodes with their versions and, where they are workers, as such


def settled(nodes: Mapping[str, Node], unread_workers: Collection[str] = ()) -> dict[str, Node]:
    """With the settings that depend on the other nodes."""
    return with_locked_engines(workers.with_workers(with_versions(nodes), unread_workers))


def plan_fleet(fleet: Fleet) -> FleetPlan:
    fleet = replace(fleet, nodes=settled(fleet.nodes, fleet.unread_workers))
    nodes = _plan_rollbacks(fleet) if fleet.rollback else _plan_nodes(fleet)
    if any("models" in plan.work for plan in nodes.values()):
        plan_conversions(nodes, {**fleet.earlier_stocks, **_stocks(fleet, nodes)})
    partly = bool(fleet.skipped_gateways)
    nodes.update({name: plan_external(each, partly) for name, each in fleet.externals.items() if not each.trouble})
    checks.require_one_kind_for_each_name(nodes)
    checks.require_one_model_for_each_name(nodes)
    gateways = _plan_gateways(fleet, nodes)
    refused = {name: plan for name, plan in gateways.items() if plan.problems}
    reasons = [*map(gateway_failed, [*fleet.lost_gateways, *refused]), *map(gateway_skipped, fleet.skipped_gateways)]
    for plan in nodes.values() if reasons else ():
        plan.problems += reasons[:1] if plan.needs_new_routes and not plan.problems else []
        plan.problems += map(
            gateway_skipped, fleet.skipped_gateways[:1] if plan.drops_a_key and not plan.problems else []
        )
        plan.warnings += [KEYS_AT_GATEWAY] if plan.changes_keys and not plan.problems else []
    if _keep_last_copies(fleet, nodes, gateways) or reasons:
        gateways = {**_plan_gateways(fleet, nodes), **refused}
    if fleet.rollback or any("service" in node.scope.roles for node in fleet.nodes.values()):
        workers.suggest_workers(fleet.nodes, nodes)
        workers.plan_workers(fleet.nodes, nodes, [*fleet.gateways, *fleet.nodes])
    going = {name: plan for name, plan in nodes.items() if not plan.problems}
    restarting = {name: [x.name for x in node.settings.instances if x.restart] for name, node in fleet.nodes.items()}
    checks.tell_of_last_servers(nodes, restarting, _served_elsewhere(fleet, nodes, gateways), partly)
    rollout = Rollout(
        nodes=list(nodes),
        gateways=[name for name, plan in gateways.items() if plan.routes and not plan.problems],
        order=_order(fleet, nodes),
        need_gateway=[name for name, plan in going.items() if plan.needs_new_routes],
        lending=[name for name, plan in going.items() if plan.lent],
        compiles=any(map(_compiles, going.values())),
    )
    return FleetPlan(nodes, gateways, _stocks(fleet, nodes), rollout, fleet.nodes)


def _compiles(plan: NodePlan) -> bool:
    orders = (order for want in plan.work.get("engines", []) for order in want["request"]["engines"])
    return any(order["recipe"]["kind"] == "source" for order in orders)


def _keep_last_copies(fleet: Fleet, nodes: Mapping[str, NodePlan], gateways: Mapping[str, GatewayPlan]) -> bool:
    if fleet.rollback:  # it does not follow the inventory
        return False
    listed = {name: aliases_of(node.settings) for name, node in fleet.nodes.items()}
    elsewhere = _served_elsewhere(fleet, nodes, gateways)
    return checks.keep_last_copies(nodes, {**(fleet.unread_models if gateways else {}), **listed}, elsewhere)


def _served_elsewhere(fleet: Fleet, nodes: Mapping[str, NodePlan], gateways: Mapping[str, GatewayPlan]) -> set[str]:
    """Only a gateway knows what the other nodes serve."""
    kept = [route for plan in gateways.values() for route in plan.kept if route["node"] not in nodes]
    earlier = [endpoint for outcome in fleet.earlier_outcomes.values() for endpoint in outcome.endpoints]
    return {*(x["model"] for x in kept if not x["resting"]), *(x.alias for x in earlier if x.state == "serving")}


def aliases_of(settings: NodeSettings) -> list[str]:
    return [model.alias for server in settings.instances if not server.is_worker for model in server.served]


def gives_up_a_model_or_key(node: Node) -> bool:
    releases = [found["release"] for found in node.state["instances"].values() if found["release"]]
    models = {x["alias"] for release in releases for x in models_of(release["spec"])} - set(aliases_of(node.settings))
    return bool(models) or any("keys" in release["other_secrets"] for release in releases)


def _order(fleet: Fleet, nodes: Mapping[str, NodePlan]) -> Order:
    work = {"switch", "tuning", "share_agent"}
    switching = [name for name, plan in nodes.items() if not plan.problems and plan.work.keys() & work]
    changes = {x: Change(plan.serving, plan.serving if plan.problems else plan.will_serve) for x, plan in nodes.items()}
    order = order_of(changes, switching, fleet.nodes[switching[0]].settings.serial if switching else [])
    for name in (name for name in switching if not workers.waits_for(name, nodes).isdisjoint(switching)):
        order.batches[:] = filter(None, [*([x for x in batch if x != name] for batch in order.batches), [name]])
    for name, models in order.gaps.items():
        nodes[name].warnings.append(
            f"Nobody will serve {' and '.join(models)} for a while: this is its last node, and the node that is to get "
            "it must wait for this one. To avoid that, add it to its new node in one run, and remove it here later."
        )
    return order


def _plan_rollbacks(fleet: Fleet) -> dict[str, NodePlan]:
    return {name: plan_rollback(node, _chosen(name, node.settings.undo)) for name, node in fleet.nodes.items()}


def _chosen(node: str, undo: Sequence[str]) -> list[str] | None:
    return [each.removeprefix(f"{node}/") for each in undo if each.rpartition("/")[0] == node] if undo else None


def fleet_pins(fleet: Fleet) -> list[Pin]:
    earlier = (pin for stock in fleet.earlier_stocks.values() for pin in stock["pins"])
    return common_pins(
        [*earlier, *(pin for node in fleet.nodes.values() for pin in pins_of(node.settings, node.state))]
    )


def _plan_nodes(fleet: Fleet) -> dict[str, NodePlan]:
    pins = fleet_pins(fleet)
    nodes: Mapping[str, Node] = {
        name: node if name in fleet.unread_workers else workers.without_loans(node, fleet.nodes)
        for name, node in fleet.nodes.items()
    }
    wants = {name: _compiles_wanted(node) for name, node in nodes.items()}
    if fleet.gateways or fleet.skipped_gateways:
        nodes = with_twins(nodes, wants)
        wants.update({name: _compiles_wanted(node) for name, node in nodes.items() if node.settings.has_twin})
    stocks = {name: _stock(node, wants[name]) for name, node in nodes.items()}

    plans: dict[str, NodePlan] = {}

    def plan(names: Sequence[str]) -> set[str]:
        """Heads come last, as they take what their workers have left. Return the nodes that give engines."""
        givers = engine_givers({**fleet.earlier_stocks, **{name: stocks[name] for name in names}})
        for name in sorted(names, key=lambda name: any(x.workers for x in nodes[name].settings.instances)):
            node = workers.with_lenders(nodes[name], plans) if nodes[name].name else nodes[name]
            plans[name] = plan_node(node, pins, _givers_to(name, stocks[name], givers))
        return set(givers.values())

    givers = plan(list(fleet.nodes))
    if any(plans[name].problems for name in givers & plans.keys()):  # a node that is refused compiles for nobody
        plan([name for name, each in plans.items() if not each.problems])
    return {name: plans[name] for name in fleet.nodes}


def _compiles_wanted(node: Node) -> list[Want]:
    return compiles_wanted(node.settings, node.state) if node.scope.roles & {"prerequisites", "build"} else []


def _givers_to(name: str, stock: Stock, givers: Mapping[str, str]) -> dict[str, str]:
    return {engine: givers[engine] for want in stock["wants"] for engine in want["needs"] if givers[engine] != name}


def _stocks(fleet: Fleet, nodes: Mapping[str, NodePlan]) -> dict[str, Stock]:
    return {
        name: _stock(
            fleet.nodes[name],
            [*x.work.get("engines", []), *x.work.get("bundled_images", []), *x.work.get("models", [])],
        )
        for name, x in nodes.items()
        if name in fleet.nodes and not x.problems
    }


def _stock(node: Node, wants: list[Want]) -> Stock:
    return stock_of(node.settings, node.state, str(agent_path(node.state["agents"])), wants)


def _plan_gateways(fleet: Fleet, nodes: Mapping[str, NodePlan]) -> dict[str, GatewayPlan]:
    if not fleet.gateways:
        return {}
    outcomes = {**fleet.earlier_outcomes, **{name: intended_outcome(plan) for name, plan in nodes.items()}}
    return {name: plan_gateway(name, gateway, outcomes, fleet.unread_keys) for name, gateway in fleet.gateways.items()}
