"""Holds what the hosts remember against the inventory as it is now, before a plan is made."""

from __future__ import annotations

import contextlib
import functools
import socket
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

from ...module_utils._contracts.shape import NotedGateway
from .._gateway.host import Gateway
from .._gateway.old import Shape, Survey, shape_of
from .._plan.hosts import Node
from .._resolve import renames
from .._resolve.external import with_expectations
from .._resolve.fleet import Fleet, aliases_of
from .action import FleetAction, Listed
from .inventory import WITHIN_LIMIT, is_slice
from .run import GATEWAYS, VISITS
from .variables import plain

CONNECT_SECONDS = 2


def with_shape(action: FleetAction, fleet: Fleet) -> Fleet:
    members, in_slice = action.members(), is_slice(action.variables)
    hosts = {*members, *plain(action.variables["groups"]["all"])} if action.variables.get("llama_hosts") else members
    noted = renames.new_names(fleet.nodes, hosts)
    gateways = {}
    for name, gateway in fleet.gateways.items():
        departed = {route["node"] for route in gateway.state["routes"]} - set(gateway.nodes)
        if in_slice:  # they are in the other slices
            gateway = replace(gateway, nodes=[*gateway.nodes, *sorted(departed)], is_slice=fleet.purpose != "inspect")
        elif departed:
            gateway = GATEWAYS[name] = renames.gateway_renamed(name, gateway, _newcomers(action, gateway), noted)
        gateways[name] = replace(gateway, wanted=_wanted(action, fleet, gateway))
    fleet = replace(
        fleet,
        nodes={**fleet.nodes, **renames.nodes_renamed(fleet.nodes, hosts)},
        gateways=gateways,
        externals={name: with_expectations(name, host, gateways.values()) for name, host in fleet.externals.items()},
    )
    if in_slice:
        return replace(fleet, shape=Shape(is_slice=fleet.purpose != "inspect"))
    if not action.playbook or fleet.purpose == "rollback":  # only site.yml removes a gateway
        return fleet
    return replace(fleet, shape=shape_of(_survey(action, fleet, members, list(noted))))


def _newcomers(action: FleetAction, gateway: Gateway) -> dict[str, list[str]]:
    routed = {route["node"] for route in gateway.state["routes"]}
    listed = {name: action.listed(name) for name in gateway.nodes if name not in routed}
    return {name: [node.address, *(server.host for server in node.settings.instances)] for name, node in listed.items()}


def _wanted(action: FleetAction, fleet: Fleet, gateway: Gateway) -> dict[str, list[str]]:
    """A rollback does not follow the inventory, and an external server has what its owner gives it."""
    if fleet.purpose == "rollback":
        return {}
    wanted: dict[str, list[str]] = {}
    for route in gateway.listed:  # evaluating the settings of other hosts is slow, and this has been done
        if not route["external"]:
            wanted.setdefault(route["node"], []).append(route["model"])
    routed = {route["node"] for route in gateway.state["routes"] if not route["external"]}
    unread = routed.intersection(action.members()) - wanted.keys() - fleet.nodes.keys()
    nodes: dict[str, Node | Listed] = {**{name: action.listed(name) for name in unread}, **fleet.nodes}
    wanted.update({name: aliases_of(node.settings) for name, node in nodes.items() if not node.mistakes})
    return wanted


def _survey(action: FleetAction, fleet: Fleet, members: list[str], former_names: list[str]) -> Survey:
    read = {name: gateway.address for name, gateway in fleet.gateways.items()}
    group = {name: read.get(name) or _address(action, name) for name in action.gateways()}
    addresses = {name: host.address for hosts in (fleet.nodes, fleet.externals) for name, host in hosts.items()}
    in_play = plain(action.variables["ansible_play_hosts_all"])
    visit = next(filter(None, map(VISITS.get, in_play)), None)
    follows_gateways = visit is not None and "gateway" in visit.scope.roles and not fleet.skipped_gateways
    return Survey(
        nodes=fleet.nodes,
        gateways=fleet.gateways,
        group=group,
        members=members,
        known={*addresses, *addresses.values(), *former_names},
        inventory=_inventory(action),
        may_remove=WITHIN_LIMIT.get("") or [] if follows_gateways else [],
        is_whole=set(members) <= set(in_play),
        host_of=functools.partial(_host_of, action),
        answers=functools.cache(_answers),
    )


def _inventory(action: FleetAction) -> list[str]:
    """Without folders, which differ between controllers. AWX calls every inventory's file the same."""
    sources = [Path(source).name for source in plain(action.variables["ansible_inventory_sources"])]
    name = plain(action.variables.get("awx_inventory_name"))
    return [f"{name} in AWX"] if name else sorted(set(sources))


def _address(action: FleetAction, host: str) -> str:
    return str(plain(action.variables["hostvars"][host].get("ansible_host") or host))


def _host_of(action: FleetAction, gateway: NotedGateway) -> str | None:
    hosts = [host for host in plain(action.variables["groups"]["all"]) if host not in action.gateways()]
    named = [gateway["name"]] if gateway["name"] in hosts else []
    at_its_address = (host for host in [*named, *hosts] if _address(action, host) == gateway["address"])
    found = next(at_its_address, None)
    # While the old address answers, its name stands for another machine now.
    return found or (named[0] if named and not _answers(gateway["url"]) else None)


def _answers(url: str) -> bool:
    parts = urlsplit(url)
    with contextlib.suppress(OSError, UnicodeError):
        socket.create_connection((parts.hostname, parts.port or 0), CONNECT_SECONDS).close()
        return True
    return False
