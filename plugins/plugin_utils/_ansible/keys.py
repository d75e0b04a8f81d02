"""Gives the gateways of a plan their orders: the keys of the whole inventory, whichever of its nodes were read."""

from __future__ import annotations

import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from ...module_utils._contracts.routes import GatewayState
from .._gateway.access import key_problems, keys_in_words
from .._gateway.host import Gateway
from .._gateway.old import OldGateway
from .._gateway.orders import Orders, has_key_mistake, orders_of
from .._resolve.fleet import Fleet
from .._settings.typed import Mistake, NodeSettings
from . import key_file, scratch
from .action import FleetAction
from .run import LEFT_OUT, NODES


def with_orders(action: FleetAction, fleet: Fleet) -> Fleet:
    outside = LEFT_OUT.of([*fleet.skipped_gateways, *(old.host for old in fleet.shape.old_gateways)])
    states = [*(gateway.state for gateway in fleet.gateways.values()), *outside.values()]
    if not states:
        return fleet
    orders = _orders(action, fleet, states)
    problems = {name: _problems(gateway, orders) for name, gateway in fleet.gateways.items()}
    is_mistaken = any(has_key_mistake(gateway.mistakes) for gateway in fleet.gateways.values())
    holds_keys = orders.holds_keys or is_mistaken or any(problems.values())
    missed = [] if holds_keys else list(_missed_revocations(fleet, outside, orders))
    gateways = {
        name: replace(
            gateway,
            orders=orders._replace(limits=gateway.settings.key_limits, holds_keys=holds_keys or gateway.is_slice),
            key_problems=[*problems[name], *missed],
        )
        for name, gateway in fleet.gateways.items()
    }
    returning = {tag: name for tag, name in orders.names.items() if tag in orders.revoked}
    old_gateways = [_with_its_keys(old, outside, orders) for old in fleet.shape.old_gateways]
    fleet = replace(fleet, shape=replace(fleet.shape, old_gateways=old_gateways))
    return replace(fleet, gateways=gateways, missed_revocations=missed, returning_keys=returning)


def _missed_revocations(fleet: Fleet, outside: Mapping[str, GatewayState], orders: Orders) -> Iterator[str]:
    """A left-out gateway that cannot be read is taken to have the keys of those in the run."""
    if fleet.purpose != "deploy":
        return
    in_run = {tag: name for gateway in fleet.gateways.values() for tag, name in gateway.state["access"].names.items()}
    for gateway in fleet.skipped_gateways:
        names = outside[gateway]["access"].names if gateway in outside else in_run
        if gone := names.keys() - orders.names.keys():
            yield (
                f"The inventory no longer has {keys_in_words(gone, names)}, but --limit or --tags leaves out the "
                f"gateway {gateway}, which still accepts that. Include the gateway."
            )
    for old in fleet.shape.old_gateways:
        names = _keys_that_stay(old, outside)
        if gone := (names.keys() - orders.names.keys()) & {*in_run, *orders.revoked}:
            yield (
                f"The inventory no longer has {keys_in_words(gone, names)}, but the old gateway at {old.url} stays, "
                f"and still accepts that. {old.why_it_stays}"
            )


def _keys_that_stay(old: OldGateway, outside: Mapping[str, GatewayState]) -> Mapping[str, str]:
    return outside[old.host]["access"].names if old.why_it_stays and old.host in outside else {}


def _with_its_keys(old: OldGateway, outside: Mapping[str, GatewayState], orders: Orders) -> OldGateway:
    """They may be another inventory's, or else keys that the user believes to be revoked."""
    names = _keys_that_stay(old, outside)
    if others := names.keys() - orders.names.keys():
        warning = f"It accepts {keys_in_words(others, names)}, which this inventory does not have."
        return old._replace(why_it_stays=f"{warning} {old.why_it_stays}")
    return old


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
