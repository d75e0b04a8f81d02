"""The plan of a host whose servers someone else runs. It has no work, and only tells the gateway what is there."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

from .._gateway.host import Gateway
from .._plan.endpoints import listed_service
from .._plan.hosts import External, ExternalServer
from .._plan.result import InstancePlan, NodePlan
from .._settings.typed import ServerSettings


def with_expectations(name: str, host: External, gateways: Iterable[Gateway]) -> External:
    """llama_alias stands for the model that the server had when a gateway began to route to it."""
    routes = [route for gateway in gateways for route in gateway.state["routes"] if route["node"] == name]
    reported = {(route["model"], route["port"]): route["reported"] for route in routes}
    expected = {server.name: reported.get((server.alias, server.port), "") for server in host.settings.instances}
    return replace(host, expected=expected)


def plan_external(host: External, without_gateway: bool) -> NodePlan:
    instances, warnings, problems = {}, list(host.warnings), []
    for server in host.settings.instances:
        seen, expected = host.sightings.get(server.name), host.expected.get(server.name)
        if seen and expected and {expected, server.alias}.isdisjoint(seen.probe["models"]):
            instances[server.name] = _as_seen(server, seen, expected)._replace(probe=None)
            problems.append(
                f"The external server on port {server.port} now has {seen.probe['model']}, and no longer {expected}. "
                f"The gateway sends it no requests for {server.alias}. Have its owner load that model again, or change "
                "llama_alias. To give the new model this name, run once with llama_state=stopped for this host."
            )
        elif seen:
            names = (name for name in (server.alias, expected) if name and name in seen.probe["models"])
            instances[server.name] = _as_seen(server, seen, next(names, seen.probe["model"]))
            warnings += [f"The external server on port {server.port} {fault}" for fault in _faults(server, seen)]
        else:
            instances[server.name] = InstancePlan(listed_service(server).changed(gated=bool(server.alias)))
    if without_gateway and any(server.state != "serving" for server in host.settings.instances):
        warnings.append("Only the gateway can keep requests from an external server. Include it in the run.")
    return NodePlan(host.address, problems=problems, warnings=warnings, instances=instances)


def _as_seen(server: ServerSettings, seen: ExternalServer, reported: str) -> InstancePlan:
    settings = replace(server, alias=server.alias or seen.name, parallel=seen.probe["slots"])
    service = listed_service(settings).changed(reported=reported)
    if seen.probe["kind"]:
        service = service.changed(kind=seen.probe["kind"])
    return InstancePlan(service, seen.probe)


def _faults(server: ServerSettings, seen: ExternalServer) -> Iterator[str]:
    model = seen.probe["model"]
    if seen.probe["key_enforced"] is False or (server.api_key and not server.external_key):
        advice = "Start it with --api-key-file, and set llama_external_key."
        yield f"answers without a key, so only the gateway checks keys. {advice}"
    if server.alias not in ("", model) and not model.endswith(".gguf"):  # one without --alias names its file
        yield f"calls its model {model}, but gets the requests for {server.alias}. Check its --alias."
