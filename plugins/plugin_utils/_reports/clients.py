"""Where clients find each model, and the lines that tell them at the end of a run."""

from __future__ import annotations

import json
import shlex
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from .deploy import url_of

MODELS_SHOWN = 8
_LOOPBACK = ("127.", "::1", "localhost")
# By the kind of model that the probe found, the best example first.
_REQUESTS: dict[str, tuple[str, dict[str, Any]]] = {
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


class Gateway(NamedTuple):
    node: str
    url: str
    keyed: bool
    models: list[str]


class Route(NamedTuple):
    """How to reach one model."""

    server: Server  # the first that has it
    entry: Server | Gateway
    context: int
    kind: str


def server_of(node: str, address: str, name: str, instance: Mapping[str, Any]) -> Server:
    node_only = instance["host"].startswith(_LOOPBACK) and not address.startswith(_LOOPBACK)
    return Server(node, name, instance["alias"], url_of(address, instance), instance["keyed"], node_only)


def answering(node: str, plan: Mapping[str, Any], switch: Mapping[str, Any]) -> list[Server]:
    """The servers of a node that this run has proved. `plan` and `switch` are registered results."""
    if switch.get("failed") or switch.get("unreachable"):
        return []
    servers = []
    for name, instance in plan.get("instances", {}).items():
        probe = switch.get("probes", {}).get(name) or (name not in plan["pending"] and instance["probe"])
        if probe:
            server = server_of(node, plan["address"], name, instance)
            servers.append(server._replace(context=probe["context"], kind=probe["kind"]))
    return servers


def gateway_of(node: str, result: Mapping[str, Any]) -> Gateway | None:
    if result.get("failed") or "port" not in result:
        return None
    return Gateway(node, url_of(result["address"], {**result, "host": "0.0.0.0"}), result["keyed"], result["models"])


def routes_of(servers: Sequence[Server], gateways: Sequence[Gateway]) -> list[Route]:
    """One for each model that has answered. The first is the one to show, and the clients' default."""
    by_model: dict[str, list[Server]] = {}
    for server in sorted(servers, key=lambda each: each.node_only):
        if server.context:
            by_model.setdefault(server.model, []).append(server)
    routes = []
    for model, twins in by_model.items():
        gateway = next((each for each in gateways if model in each.models), None)
        kind = next((each.kind for each in twins if each.kind), "")
        routes.append(Route(twins[0], gateway or twins[0], min(each.context for each in twins), kind))
    kinds = [*_REQUESTS, ""]
    return sorted(routes, key=lambda route: (_is_node_only(route), kinds.index(route.kind)))


def curl(route: Route) -> str:
    key = ' -H "Authorization: Bearer $OPENAI_API_KEY"' if route.entry.keyed else ""
    if not route.kind:
        return f"curl {shlex.quote(f'{route.entry.url}/models')}{key}"
    path, request = _REQUESTS[route.kind]
    body = shlex.quote(json.dumps({"model": route.server.model, **request}))
    return f"curl {shlex.quote(f'{route.entry.url}/{path}')}{key} -H 'Content-Type: application/json' -d {body}"


def invitation(routes: Sequence[Route], env_file: str | None = None) -> str:
    """`env_file` is one that holds the key of the first route."""
    first = routes[0]
    names = [each.server.model for each in routes if each.entry == first.entry]
    elsewhere = [each.server.model for each in routes if each.entry != first.entry]
    lines = [
        f"URL:     {first.entry.url}" + (f" (only on {first.server.node} itself)" if _is_node_only(first) else ""),
        f"Models:  {_some(names)}" + (f"; at the table's other URLs: {_some(elsewhere)}" if elsewhere else ""),
    ]
    if first.entry.keyed:
        by_hand = f"export OPENAI_API_KEY='<the llama_api_key of {first.server.node}>'"
        lines.append(f"Key:     {f'. {shlex.quote(env_file)}' if env_file else by_hand}")
    if first.entry.url.startswith("https:"):
        lines.append("TLS:     add --cacert FILE if this machine does not trust the certificate")
    return "\n".join([*lines, "", curl(first)])


def _is_node_only(route: Route) -> bool:
    return isinstance(route.entry, Server) and route.entry.node_only


def _some(names: Sequence[str]) -> str:
    more = len(names) - MODELS_SHOWN
    return ", ".join(names[:MODELS_SHOWN]) + (f" and {more} more" if more > 0 else "")
