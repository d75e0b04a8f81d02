"""The endpoints that a node has, and those that its settings ask for."""

from __future__ import annotations

import ipaddress

from ...module_utils._contracts.keys import key_tag
from ...module_utils._contracts.spec import Model, ServerSpec, context_of, is_router, models_of
from .._settings.server_flags import kind_of
from .._settings.typed import ServerSettings
from .result import Endpoint, InstancePlan, Node, Offered


def running_instances(node: Node) -> dict[str, InstancePlan]:
    """One that has left the inventory counts while it is meant to run."""
    listed, running = {server.name: server for server in node.settings.instances}, {}
    for name, found in node.state["instances"].items():
        if (release := found["release"]) and (name in listed or found["enabled"] or found["active"]):
            endpoint = endpoint_of(release["spec"], release["key_tags"], node, name)
            if name in listed and listed[name].state == found["state"] == "stopped" and not node.mistakes:
                endpoint = endpoint.stopped(list(map(key_tag, listed[name].api_key)))
            running[name] = InstancePlan(endpoint, found["probe"], release["command"])
            running[name].earlier_workers = found["previous"]["spec"]["workers"] if found["previous"] else []
    return running


def endpoint_of(spec: ServerSpec, key_tags: list[str], node: Node, instance: str) -> Endpoint:
    allowed = any(server.allow_anonymous for server in node.settings.instances if server.name == instance)
    anonymous = not spec["keyed"] and (allowed or not ipaddress.ip_address(spec["host"]).is_loopback)
    first = models_of(spec)[0]
    return Endpoint(
        first["alias"],
        spec["host"],
        spec["port"],
        spec["tls"],
        first["parallel"],
        spec["gated"],
        spec["devices"],
        key_tags,
        kind_of(dict(spec["flags"])),
        anonymous,
        first["other_names"],
        [pair for server in node.settings.instances for pair in _key_names(server)],
        node.state["instances"][instance]["state"],
        models=[_offered(model) for model in models_of(spec)] if is_router(spec) else [],
        workers=spec["workers"],
    )


def _offered(model: Model) -> Offered:
    kind = kind_of(dict(model["flags"]))
    return Offered(model["alias"], model["other_names"], model["parallel"], model["devices"], kind, context_of(model))


def _key_names(server: ServerSettings) -> list[tuple[str, str]]:
    return [(key_tag(key), name) for key, name in server.key_names.items()]


def listed_endpoint(server: ServerSettings) -> Endpoint:
    """For a node that was not read."""
    key_tags, anonymous = list(map(key_tag, server.api_key)), server.allow_anonymous and not server.api_key
    return Endpoint(
        server.alias,
        server.host,
        server.port,
        bool(server.tls_cert),
        server.parallel,
        True,
        [],
        key_tags,
        kind_of(server.args),
        anonymous,
        server.other_names,
        _key_names(server),
        server.state,
        server.runtime == "external",
        models=[Offered(x.alias, x.other_names, x.parallel, [], kind_of(x.args), 0) for x in server.models],
    )


def url_of(address: str, host: str, port: int, tls: bool) -> str:
    """`host` is the address that the server listens on."""
    host = address if host in ("0.0.0.0", "::") else host
    return f"{'https' if tls else 'http'}://{f'[{host}]' if ':' in host else host}:{port}/v1"
