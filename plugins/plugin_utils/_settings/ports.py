"""A port for each instance that has none of its own."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from .typed import ServerSettings

FIRST_PORT, LAST_PORT = 1024, 65535


class Held(NamedTuple):
    """The port of an instance's release."""

    port: int
    displaced_from: int  # its default port, if a sibling had that. Otherwise 0


def with_free_ports(
    servers: Sequence[ServerSettings], held: Mapping[str, Held], in_use: Collection[int]
) -> list[ServerSettings]:
    """An instance keeps the port that it was given. A new one gets its default, or else the next that is free."""
    ports = {server.name: server.port for server in servers if not server.default_port}
    for server in servers:
        own = held.get(server.name)
        if own and server.default_port and server.default_port in (own.port, own.displaced_from):
            ports[server.name] = own.port
    # If the default changes, the instance that had the old one gets the new one.
    waiting = [server for server in servers if server.name not in ports]
    waiting.sort(key=lambda server: _was_displaced(server, held))
    for server in waiting:
        if server.default_port not in ports.values():
            ports[server.name] = server.default_port
    for server in waiting:
        if server.name not in ports:
            ports[server.name] = _free_port(server, held, set(ports.values()), in_use)
    return [_on_port(server, ports[server.name], held.get(server.name)) for server in servers]


def _was_displaced(server: ServerSettings, held: Mapping[str, Held]) -> bool:
    return server.name in held and bool(held[server.name].displaced_from)


def _free_port(server: ServerSettings, held: Mapping[str, Held], given: set[int], in_use: Collection[int]) -> int:
    own = held.get(server.name)
    if own and not own.displaced_from and own.port not in given:
        return own.port  # the user had set it, and clients know it
    taken = {*given, *in_use, *(other.port for other in held.values())}
    candidates = itertools.chain(range(server.default_port, LAST_PORT + 1), range(FIRST_PORT, server.default_port))
    return next(port for port in candidates if port not in taken)


def _on_port(server: ServerSettings, port: int, held: Held | None) -> ServerSettings:
    if server.default_port not in (0, port):
        return replace(server, port=port, displaced_from=server.default_port)
    # Writing the port that it was given into the inventory is no change.
    return replace(server, port=port, displaced_from=held.displaced_from if held and held.port == port else 0)


def sharing_a_port(servers: Sequence[ServerSettings]) -> dict[int, list[ServerSettings]]:
    by_port: dict[int, list[ServerSettings]] = {}
    for server in servers:
        by_port.setdefault(server.port, []).append(server)
    return {port: sharing for port, sharing in sorted(by_port.items()) if len(sharing) > 1}
