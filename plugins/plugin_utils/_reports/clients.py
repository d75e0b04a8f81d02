"""Where clients find each model, and the lines that tell them at the end of a run."""

from __future__ import annotations

import json
import shlex
from collections.abc import Sequence
from typing import NamedTuple

from ...module_utils._contracts.keys import NO_KEY, key_tag
from ...module_utils._contracts.routes import UNIT
from .._gateway.host import Gateway
from .._plan.endpoints import Endpoint, url_of
from .._plan.outcome import NodeOutcome, ServerOutcome

MODELS_SHOWN = 8
_LOOPBACK = ("127.", "::1", "localhost")
# By the kind of model that the probe found, the best example first.
_REQUESTS: dict[str, tuple[str, dict[str, object]]] = {
    "completion": ("chat/completions", {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 64}),
    "embedding": ("embeddings", {"input": "Hello"}),
    "rerank": ("rerank", {"query": "Hello", "documents": ["Hi"]}),
}


class Server(NamedTuple):
    node: str
    instance: str
    model: str
    url: str
    keyed: bool
    node_only: bool  # it listens on the loopback of another machine
    context: int = 0  # until it has answered
    kind: str = ""  # the probe of a busy or sleeping server does not tell
    key_tags: Sequence[str] = ()  # of the keys that it was seen to accept
    on_demand: bool = False

    @property
    def identity(self) -> tuple[str, str, str]:
        return self.node, self.instance, self.model if self.on_demand else ""


class GatewayEntry(NamedTuple):
    node: str
    url: str
    keyed: bool
    models: list[str]
    key_tags: Sequence[str] = ()


class Route(NamedTuple):
    """How to reach one model."""

    server: Server  # the first that has it
    entry: Server | GatewayEntry
    context: int
    kind: str


def server_of(node: str, address: str, name: str, endpoint: Endpoint) -> Server:
    node_only = endpoint.host.startswith(_LOOPBACK) and not address.startswith(_LOOPBACK)
    url = url_of(address, endpoint.host, endpoint.port, endpoint.tls)
    key_tags = sorted(endpoint.client_tags)
    server = Server(node, name, endpoint.alias, url, bool(key_tags), node_only, key_tags=key_tags)
    return server._replace(on_demand=endpoint.on_demand)


def answering(node: str, outcome: NodeOutcome) -> list[Server]:
    """The servers of a node that this run has proved."""
    if outcome.failure:
        return []
    return as_probed(node, outcome.address, [server for server in outcome.servers if server.is_proved])


def as_probed(node: str, address: str, outcomes: Sequence[ServerOutcome]) -> list[Server]:
    servers = []
    for outcome in outcomes:
        endpoint, probe = outcome.endpoint, outcome.probe
        if probe:
            kind = probe["kind"] or (endpoint.kind if endpoint.on_demand else "")
            server = server_of(node, address, outcome.instance, endpoint)
            servers.append(server._replace(context=probe["context"], kind=kind))
    return servers


def gateway_of(node: str, gateway: Gateway) -> GatewayEntry:
    listener, routes = gateway.listener, gateway.state["routes"]
    url, access = (
        url_of(gateway.address, listener["host"] or "0.0.0.0", listener["port"], listener["tls"]),
        gateway.state["access"],
    )
    is_open = any(NO_KEY in access.grant(route["node"], route["instance"]) for route in routes)
    key_tags = [] if is_open else sorted(access.names)
    return GatewayEntry(node, url, bool(key_tags), sorted({route["model"] for route in routes}), key_tags)


def routes_of(servers: Sequence[Server], gateways: Sequence[GatewayEntry]) -> list[Route]:
    """One for each model that has answered. The first is the one to show, and the clients' default."""
    by_model: dict[str, list[Server]] = {}
    for server in sorted(servers, key=lambda each: each.node_only):
        if server.context:
            by_model.setdefault(server.model, []).append(server)
    routes = []
    for model, replicas in by_model.items():
        gateway = next((each for each in gateways if model in each.models), None)
        kind = next((each.kind for each in replicas if each.kind), "")
        routes.append(Route(replicas[0], gateway or replicas[0], min(each.context for each in replicas), kind))
    kinds = [*_REQUESTS, ""]
    return sorted(routes, key=lambda route: (_is_node_only(route), kinds.index(route.kind)))


def curl(route: Route) -> str:
    key = ' -H "Authorization: Bearer $OPENAI_API_KEY"' if route.entry.keyed else ""
    if not route.kind:
        return f"curl {shlex.quote(f'{route.entry.url}/models')}{key}"
    path, request = _REQUESTS[route.kind]
    body = shlex.quote(json.dumps({"model": route.server.model, **request}))
    return f"curl {shlex.quote(f'{route.entry.url}/{path}')}{key} -H 'Content-Type: application/json' -d {body}"


def accepts(route: Route, key: str) -> bool:
    """A server that needs no key takes any."""
    return all(key_tag(key) in tags for tags in (route.server.key_tags, route.entry.key_tags) if tags)


def invitation(routes: Sequence[Route], env_file: str | None = None, key_file: str | None = None) -> str:
    """Each of the files holds a key of the first route: one sets it in a shell, and the other is the bare key."""
    first = routes[0]
    names = [x.server.model for x in routes if (x.entry.node, x.entry.url) == (first.entry.node, first.entry.url)]
    elsewhere = [each.server.model for each in routes if each.server.model not in names]
    lines = [
        f"URL:     {first.entry.url}" + (f" (only on {first.server.node} itself)" if _is_node_only(first) else ""),
        f"Models:  {_some(names)}" + (f"; at the table's other URLs: {_some(elsewhere)}" if elsewhere else ""),
    ]
    if first.entry.keyed:
        lines.append(f"Key:     {_key_command(first, env_file, key_file)}")
    if first.entry.url.startswith("https:"):
        lines.append("TLS:     add --cacert FILE if this machine does not trust the certificate")
    if isinstance(first.entry, GatewayEntry):
        lines.append(f"Log:     `journalctl -u {UNIT}` on {first.entry.node}")
    return "\n".join([*lines, curl(first)])


def _key_command(route: Route, env_file: str | None, key_file: str | None) -> str:
    if env_file:
        return f". {shlex.quote(env_file)}"
    if key_file:
        return f'export OPENAI_API_KEY="$(cat {shlex.quote(key_file)})"'
    return f"export OPENAI_API_KEY='<the llama_api_key of {route.server.node}>'"


def _is_node_only(route: Route) -> bool:
    return isinstance(route.entry, Server) and route.entry.node_only


def _some(names: Sequence[str]) -> str:
    more = len(names) - MODELS_SHOWN
    return ", ".join(names[:MODELS_SHOWN]) + (f" and {more} more" if more > 0 else "")
