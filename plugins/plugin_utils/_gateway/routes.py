"""Where the gateway sends each model's requests."""

from __future__ import annotations

import ipaddress
from collections.abc import Iterable, Mapping
from typing import Any, TypedDict

from ...module_utils._base.files import digest


class Route(TypedDict):
    node: str
    model: str
    address: str
    ipv4: bool  # whether only an IPv4 address of the name will do
    port: int
    tls: bool
    slots: int
    # The names in HAProxy. They derive from what they stand for, so a verdict on one never passes to another.
    backend: str
    server: str


def route_to(node: str, address: str, server: Mapping[str, Any], is_gateway: bool) -> Route | None:
    """None for a server that listens on the loopback of another host."""
    listens = ipaddress.ip_address(server["host"])
    if listens.is_loopback and not is_gateway:
        return None
    if not listens.is_unspecified:
        address = str(listens)
    elif is_gateway:
        address = "127.0.0.1"
    label = "".join(each if each.isascii() and each.isalnum() else "-" for each in node)[:40]
    return Route(
        node=node,
        model=server["alias"],
        address=address,
        ipv4=listens.version == 4 and ":" not in address,
        port=server["port"],
        tls=server["tls"],
        slots=server["parallel"],
        backend=f"model-{digest(server['alias'])}",
        server=f"{label}-{digest([node, server['alias'], address, server['port'], server['tls']], 8)}",
    )


def described(route: Route) -> str:
    return f"{route['node']} at {route['address']}:{route['port']}"


def servers_in_run(plan: Mapping[str, Any], switch: Mapping[str, Any]) -> tuple[list[Any], list[Any]]:
    """The servers that a node of this run may be running from now on, and those of them that must answer already."""
    possible, answering = [], []
    for name, instance in plan["instances"].items():
        switched = name in switch.get("probes", {})
        settled = switched or (name not in plan["pending"] and instance["probe"])
        possible += [instance, *([] if settled or not instance["running"] else [instance["running"]])]
        answering += [instance] if settled else []
    return possible, answering


def distinct(routes: Iterable[Route | None]) -> list[Route]:
    """In a steady order. Of two routes to one server, the first holds."""
    found: dict[str, Route] = {}
    for route in filter(None, routes):
        found.setdefault(route["server"], route)
    return sorted(found.values(), key=lambda route: (route["model"], route["server"]))
