"""Servers as their clients and the gateway see them."""

from __future__ import annotations

import ipaddress
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from ...module_utils._contracts.keys import key_tag
from ...module_utils._contracts.spec import ServerSpec, ServerState, Worker, context_of, is_router, models_of
from .._settings.server_flags import kind_of
from .._settings.typed import ServerSettings
from .hosts import Node


class Endpoint(NamedTuple):
    """One model on one port."""

    alias: str
    host: str
    port: int
    tls: bool
    parallel: int
    gated: bool
    devices: list[str]
    key_tags: list[str]
    kind: str  # completion, embedding or rerank
    anonymous: bool  # it is meant to be used without a key. A server on loopback may merely have none
    other_names: Sequence[str] = ()
    key_names: Sequence[tuple[str, str]] = ()  # tags, with the names that the inventory gives their keys
    state: ServerState = "serving"
    external: bool = False
    reported: str = ""  # what an external server calls the model
    has_other_keys: bool = False  # which the gateway is not to accept
    on_demand: bool = False  # a router loads it for a request
    context: int = 0  # of one that is on demand, unless only the inventory is known
    pending: bool = False  # a rollout is to start it, and may fail to


class Service(NamedTuple):
    """All that one release offers. Its endpoints share their port, keys and state."""

    endpoints: Sequence[Endpoint]
    workers: Sequence[Worker] = ()

    @property
    def aliases(self) -> list[str]:
        return [endpoint.alias for endpoint in self.endpoints]

    @property
    def key_tags(self) -> list[str]:
        return self.endpoints[0].key_tags

    @property
    def state(self) -> ServerState:
        return self.endpoints[0].state

    @property
    def gated(self) -> bool:
        return self.endpoints[0].gated

    def changed(self, **changes: Any) -> Service:
        return self._replace(endpoints=[endpoint._replace(**changes) for endpoint in self.endpoints])

    def stopped(self, listed_tags: Collection[str]) -> Service:
        """It gets its new keys before it runs again, so the gateway need not accept the old ones."""
        kept = [tag for tag in self.key_tags if tag in listed_tags]
        return self.changed(state="stopped", key_tags=kept, has_other_keys=kept != self.key_tags)


def service_of(spec: ServerSpec, key_tags: list[str], node: Node, instance: str) -> Service:
    servers = node.settings.instances
    allows_anonymous = any(server.allow_anonymous for server in servers if server.name == instance)
    is_loopback = ipaddress.ip_address(spec["host"]).is_loopback
    key_names = [pair for server in servers for pair in _key_names(server)]
    endpoints = [
        Endpoint(
            alias=model["alias"],
            host=spec["host"],
            port=spec["port"],
            tls=spec["tls"],
            parallel=model["parallel"],
            gated=spec["gated"],
            devices=model["devices"],
            key_tags=key_tags,
            kind=kind_of(dict(model["flags"])),
            anonymous=not spec["keyed"] and (allows_anonymous or not is_loopback),
            other_names=model["other_names"],
            key_names=key_names,
            state=node.state["instances"][instance]["state"],
            on_demand=is_router(spec),
            context=context_of(model) if is_router(spec) else 0,
        )
        for model in models_of(spec)
    ]
    return Service(endpoints, spec["workers"])


def listed_service(server: ServerSettings) -> Service:
    """For a node that was not read."""
    endpoints = [
        Endpoint(
            alias=model.alias,
            host=server.host,
            port=server.port,
            tls=bool(server.tls_cert),
            parallel=model.parallel,
            gated=True,
            devices=[],
            key_tags=key_tags_of(server),
            kind=kind_of(model.args),
            anonymous=server.allow_anonymous and not server.api_key,
            other_names=model.other_names,
            key_names=_key_names(server),
            state=server.state,
            external=server.runtime == "external",
            on_demand=bool(server.models),
        )
        for model in server.served
    ]
    return Service(endpoints)


def key_tags_of(server: ServerSettings) -> list[str]:
    return [key_tag(key) for key in server.api_key]


def _key_names(server: ServerSettings) -> list[tuple[str, str]]:
    return [(key_tag(key), name) for key, name in server.key_names.items()]


def url_of(address: str, host: str, port: int, tls: bool) -> str:
    """`host` is the address that the server listens on."""
    host = address if host in ("0.0.0.0", "::") else host
    return f"{'https' if tls else 'http'}://{f'[{host}]' if ':' in host else host}:{port}/v1"
