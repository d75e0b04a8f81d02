"""Where the gateway sends each model's requests."""

from __future__ import annotations

import ipaddress
from collections.abc import Iterable, Mapping, Sequence

from ...module_utils._base.files import digest
from ...module_utils._contracts.routes import Route
from .._plan.endpoints import Endpoint
from .._plan.outcome import NodeOutcome


def route_to(node: str, address: str, server: Endpoint, is_gateway: bool) -> Route | None:
    """None for a server that the gateway cannot use: it has no health page, or listens on another host's loopback."""
    listens = ipaddress.ip_address(server.host)
    if not server.gated or (listens.is_loopback and not is_gateway):
        return None
    if not listens.is_unspecified:
        address = str(listens)
    elif is_gateway:
        address = "127.0.0.1"
    names = dict(server.key_names)
    return Route(
        node=node,
        model=server.alias,
        address=address,
        ipv4=listens.version == 4 and ":" not in address,
        port=server.port,
        tls=server.tls,
        slots=server.parallel,
        key_tags=server.key_tags,
        key_names=[names.get(tag, "") for tag in server.key_tags],
        keyless=not server.key_tags and not server.has_other_keys,
        anonymous=server.anonymous,
        other_names=list(server.other_names),
        kind=server.kind,
        resting=server.state != "serving",
        pending=server.pending,
        external=server.external,
        reported=server.reported,
        on_demand=server.on_demand,
        context=server.context,
        backend=f"{'external' if server.external else 'model'}-{digest(server.alias)}",  # they differ in their checks
        server=server_name(node, server.alias, address, server.port, server.tls),
    )


def server_name(node: str, model: str, address: str, port: int, tls: bool) -> str:
    label = "".join(letter if letter.isascii() and letter.isalnum() else "-" for letter in node)[:40]
    return f"{label}-{digest([node, model, address, port, tls], 8)}"


def routes_to(outcomes: Mapping[str, NodeOutcome], gateway: str, kept: Iterable[Route]) -> list[Route]:
    """A route to each endpoint of the nodes that were read, and the `kept` ones of the others."""
    found = (route_to(node, x.address, each, node == gateway) for node, x in outcomes.items() for each in x.endpoints)
    return distinct([*found, *(route for route in kept if route["node"] not in outcomes)])


def proved_routes(outcomes: Mapping[str, NodeOutcome], gateway: str) -> list[Route]:
    """Those to servers that are known to answer."""
    return distinct(
        route_to(node, outcome.address, server.endpoint, node == gateway)
        for node, outcome in outcomes.items()
        for server in outcome.servers
        if server.is_proved
    )


def distinct(routes: Iterable[Route | None]) -> list[Route]:
    """In a steady order. Of two routes to one server the first holds, with the keys and names of both."""
    found: dict[str, Route] = {}
    for route in filter(None, routes):
        first = found.get(route["server"], route)
        found[route["server"]] = {
            **with_keys(first, key_names([first, route])),
            "keyless": first["keyless"] or route["keyless"],
            "anonymous": first["anonymous"] or route["anonymous"],
            "other_names": list(dict.fromkeys([*first["other_names"], *route["other_names"]])),
            "resting": first["resting"] and route["resting"],
            "pending": first["pending"] and route["pending"],
        }
    return sorted(found.values(), key=lambda route: (route["model"], route["server"]))


def key_names(routes: Iterable[Route]) -> dict[str, str]:
    """By tag."""
    names: dict[str, str] = {}
    for route in routes:
        for tag, name in zip(route["key_tags"], route["key_names"]):
            names[tag] = names.get(tag) or name
    return names


def with_keys(route: Route, names: Mapping[str, str]) -> Route:
    return {**route, "key_tags": sorted(names), "key_names": [names[tag] for tag in sorted(names)]}


def accepted_keys(routes: Sequence[Route]) -> list[str]:
    """One server that wants no key opens the gateway. The others still ask for theirs."""
    return [] if any(x["anonymous"] for x in routes) else sorted({tag for x in routes for tag in x["key_tags"]})


def is_closed(route: Route) -> bool:
    """Whether the gateway itself must keep requests from it. Our own servers withdraw their sign."""
    return route["resting"] and route["external"]


def described(route: Route) -> str:
    return f"{route['node']} at {route['address']}:{route['port']}"
