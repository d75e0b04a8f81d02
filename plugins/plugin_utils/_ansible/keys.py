"""Gives the gateways of a plan their orders: the keys of the whole inventory, whichever of its nodes were read."""

from __future__ import annotations

import secrets
from collections.abc import Iterable, Sequence
from dataclasses import replace

from ...module_utils._contracts.routes import GatewayState
from .._gateway.access import key_problems, keys_in_words
from .._gateway.host import Gateway
from .._gateway.orders import Orders, has_key_mistake, orders_of
from .._resolve.fleet import Fleet
from .._settings.typed import Mistake, NodeSettings
from . import key_file, scratch
from .action import FleetAction
from .run import LEFT_OUT, NODES


def with_orders(action: FleetAction, fleet: Fleet) -> Fleet:
    left_out = LEFT_OUT.of(fleet.skipped_gateways)
    states = [*(gateway.state for gateway in fleet.gateways.values()), *left_out.values()]
    if not states:
        return fleet
    orders = _orders(action, fleet, states)
    problems = {name: _problems(gateway, orders) for name, gateway in fleet.gateways.items()}
    is_mistaken = any(has_key_mistake(gateway.mistakes) for gateway in fleet.gateways.values())
    holds_keys = orders.holds_keys or is_mistaken or any(problems.values())
    gateways = {
        name: replace(
            gateway,
            orders=orders._replace(limits=gateway.settings.key_limits, holds_keys=holds_keys or gateway.is_slice),
            key_problems=problems[name],
        )
        for name, gateway in fleet.gateways.items()
    }
    unrevoked = {}
    for name, state in left_out.items():
        if not holds_keys and (gone := state["access"].names.keys() - orders.names.keys()):
            unrevoked[name] = keys_in_words(gone, state["access"].names)
    return replace(fleet, gateways=gateways, unrevoked=unrevoked)


def _orders(action: FleetAction, fleet: Fleet, states: Sequence[GatewayState]) -> Orders:
    routed = {route["node"] for state in states for route in state["routes"]}
    orders = orders_of(
        _settings_of(action, fleet, action.members(routed)), key_file.generated_tag(action.inventory_dir)
    )
    mistaken = routed.intersection(orders.mistaken)  # a mere worker needs no key
    monitoring_keys = sorted(filter(None, (state["access"].monitoring_key for state in states)))
    return orders._replace(
        mistaken=mistaken,
        revoked=frozenset().union(*(state["access"].revoked for state in states)),
        monitoring_key=next(iter(monitoring_keys), "") or scratch.once(["monitoring"], lambda: secrets.token_hex(24)),
        holds_keys=bool(mistaken) or fleet.purpose == "rollback",
    )


def _settings_of(
    action: FleetAction, fleet: Fleet, names: Iterable[str]
) -> dict[str, tuple[NodeSettings, Sequence[Mistake]]]:
    found: dict[str, tuple[NodeSettings, Sequence[Mistake]]] = {}
    for name in names:
        node = fleet.nodes.get(name) or NODES.get(name) or action.listed(name)
        found[name] = node.settings, node.mistakes
    return found


def _problems(gateway: Gateway, orders: Orders) -> list[str]:
    if orders.holds_keys or gateway.settings.replace_keys or gateway.is_slice:
        return []
    return list(key_problems(orders, gateway.state["access"]))
