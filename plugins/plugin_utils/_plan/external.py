"""The plan of a host whose servers someone else runs. It has no work, and only tells the gateway what is there."""

from __future__ import annotations

from dataclasses import replace

from .._settings.typed import ServerSettings
from .endpoints import listed_endpoint
from .result import External, ExternalServer, InstancePlan, NodePlan


def plan_external(host: External, without_gateway: bool) -> NodePlan:
    plan = NodePlan(host.address, warnings=list(host.warnings))
    for server in host.settings.instances:
        if seen := host.sightings.get(server.name):
            probe = seen.probe
            found = replace(server, alias=server.alias or seen.name, parallel=probe["slots"], api_key=seen.keys)
            endpoint = listed_endpoint(found)._replace(has_other_keys=seen.keys != server.api_key)
            plan.instances[server.name] = InstancePlan(endpoint._replace(kind=probe["kind"] or endpoint.kind), probe)
            plan.warnings += _warnings(server, seen)
        else:
            plan.instances[server.name] = InstancePlan(listed_endpoint(server)._replace(gated=bool(server.alias)))
    if without_gateway and any(server.state != "serving" for server in host.settings.instances):
        plan.warnings.append("Only the gateway can keep requests from an external server. Include it in the run.")
    return plan


def _warnings(server: ServerSettings, seen: ExternalServer) -> list[str]:
    found, model = [], seen.probe["model"]
    if seen.probe["key_enforced"] is False:
        found.append("answers without a key, so only the gateway checks keys. Start it with --api-key-file.")
    if refused := {server.key_names.get(key, "unnamed") for key in server.api_key if key not in seen.keys}:
        found.append(
            f"refuses some keys of llama_api_key ({', '.join(sorted(refused))}), so it gets no requests with them."
        )
    if server.alias not in ("", model) and not model.endswith(".gguf"):  # one without --alias names its file
        found.append(f"calls its model {model}, but gets the requests for {server.alias}. Check its --alias.")
    return [f"The external server on port {server.port} {text}" for text in found]
