"""The plan of a gateway."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from ...module_utils._base.tls import first_certificate
from ...module_utils._contracts.keys import key_tag
from ...module_utils._contracts.routes import (
    CERTIFICATE,
    UNIT,
    Listener,
    Route,
)
from ...module_utils._contracts.state import full_disk
from .._plan.certificates import plan_certificate
from .._plan.outcome import NodeOutcome
from .._plan.result import Plan
from .._plan.spec import diff_of
from .._plan.staging import INSTALL_AGENT
from .._settings.values import shown_name
from . import script
from .files import OLDEST_HAPROXY, GatewayWork, work_for
from .host import Gateway
from .outside import kept_routes, without_revoked_keys
from .routes import accepted_keys, described, distinct, is_closed, key_names, routes_to

NO_ROUTES = "The gateway has no server to route to. Deploy a node first, and check that its llama_host is not loopback."


@dataclass
class GatewayPlan(Plan):
    routes: list[Route] = field(default_factory=list)  # once every node has switched
    kept: list[Route] = field(default_factory=list)  # those of them to nodes that were not read
    unread_keys: Mapping[str, Collection[str]] = field(default_factory=dict)  # the tags that the inventory gives those

    def routes_after(self, name: str, before: Sequence[Route], outcomes: Mapping[str, NodeOutcome]) -> list[Route]:
        return without_revoked_keys(routes_to(outcomes, name, self.kept), before, outcomes, self.unread_keys)


def plan_gateway(
    name: str,
    gateway: Gateway,
    outcomes: Mapping[str, NodeOutcome],
    unread_keys: Mapping[str, Collection[str]] | None = None,
) -> GatewayPlan:
    state, members = gateway.state, set(gateway.nodes)
    plan = GatewayPlan(gateway.address, unread_keys=unread_keys or {})
    if gateway.only_routes and not state["listener"]:
        return plan
    saved = [route for route in state["routes"] if route["node"] in members]
    plan.kept = kept_routes(saved, gateway.listed, state["sightings"], gateway.settings.replace_keys)
    plan.routes = plan.routes_after(name, saved, {node: each for node, each in outcomes.items() if node in members})
    if not plan.routes and not state["routes"]:  # a new gateway that is set up before its nodes
        plan.routes = plan.kept = distinct(gateway.listed)
    if not gateway.only_routes:
        _check_settings(plan, gateway)
    plan.problems += _route_problems(plan.routes)
    plan.warnings += [
        f"{node} has left the inventory, so the gateway no longer routes to it. It keeps serving there, with the keys "
        "that it has now. To stop it, put it back and run uninstall.yml with --limit."
        for node in sorted({route["node"] for route in state["routes"] if not route["external"]} - members)
    ]
    if plan.routes and (found := plan.attempt(work_for, gateway, plan.routes)):
        _describe(plan, gateway, found[0])
    if plan.steps:
        plan.problems += map(full_disk, state["full_disks"])
    return plan


def _describe(plan: GatewayPlan, gateway: Gateway, work: GatewayWork) -> None:
    state, listener = gateway.state, gateway.listener
    plan.steps += ["install haproxy"] if "haproxy" in work else []
    plan.steps += [INSTALL_AGENT] if "agent" in work else []
    if "files" not in work:
        return
    before, after = _outline(state["listener"], state["routes"]), _outline(listener, plan.routes)
    changes = []
    if listener != state["listener"]:
        instead = f", instead of {before['listens']}" if state["listener"] else ""
        changes.append(f"make the gateway serve {after['listens']}{instead}")
    elif str(CERTIFICATE) in work["files"]:
        changes.append("replace the gateway's certificate")
    old, new = ({route["server"]: route for route in routes} for routes in (state["routes"], plan.routes))
    changes += [f"route {x['model']} to {described(x)}" for name, x in new.items() if name not in old]
    models = {route["model"] for route in plan.routes}
    changes += [
        f"stop routing {x['model']} to {described(x)}{'' if x['model'] in models else ', and stop listing it'}"
        for name, x in old.items()
        if name not in new
    ]
    served = {route["model"] for route in plan.routes if not route["resting"]}
    for route in (x for name, x in new.items() if name in old and x["resting"] != old[name]["resting"]):
        last = (
            f", which is the last server of {route['model']}"
            if is_closed(route) and route["model"] not in served
            else ""
        )
        changes.append(
            f"mark {route['model']} on {described(route)} as {'out of' if route['resting'] else 'in'} service{last}"
        )
    if old and accepted_keys(state["routes"]) != accepted_keys(plan.routes):
        changes.append("change the API keys that the gateway accepts")
    elif old and key_names(state["routes"]) != key_names(plan.routes):
        changes.append("change the names of the API keys at the gateway")
    if state["key_limits"] != gateway.key_limits:
        changes.append("change the limits of the API keys")
    was, now = (script.names_of(routes) for routes in (state["routes"], plan.routes))
    for model, names in now.items():
        changes += [f"answer to {name} with {model}" for name in names[1:] if name not in was.get(model, [])]
        changes += [f"stop answering to {name} with {model}" for name in was.get(model, []) if name not in names]
    plan.steps += changes or ["reload the gateway with an updated configuration"]
    plan.diff.append(diff_of("the gateway", before, after))


def _outline(listener: Listener | None, routes: Sequence[Route]) -> dict[str, str]:
    if listener is None:
        return {}
    return {
        "listens": f"{'HTTPS' if listener['tls'] else 'HTTP'} on port {listener['port']}"
        + (listener["host"] and f" of {listener['host']}"),
        "API keys": str(len(accepted_keys(routes)) or "none needed"),
        **{
            f"{x['model']} on {described(x)}": f"{'HTTPS' if x['tls'] else 'HTTP'}, {x['slots']} at once"
            for x in routes
        },
    }


def _route_problems(routes: Sequence[Route]) -> list[str]:
    if not routes:
        return [NO_ROUTES]
    if not any(route["key_tags"] or route["anonymous"] for route in routes):
        return ["The gateway would have no key. Set llama_api_key, or llama_allow_anonymous=true."]
    return []


def _check_settings(plan: GatewayPlan, gateway: Gateway) -> None:
    settings, state, owner = gateway.settings, gateway.state, gateway.state["port_owner"]
    plan.problems += [mistake.message for mistake in gateway.mistakes]
    plan.warnings += gateway.warnings
    if (state["haproxy"] or state["haproxy_offered"] or OLDEST_HAPROXY) < OLDEST_HAPROXY:
        plan.problems.append(
            "The gateway needs HAProxy 2.4 or later. Put it on Ubuntu 22.04, Debian 12 or a newer system."
        )
    if owner and owner["unit"] != UNIT:
        holder = owner["unit"] or f"{owner['program']} (pid {owner['pid']})"
        plan.problems.append(f"Port {settings.gateway_port} is held by {holder}. Choose another llama_gateway_port.")
    if not state["can_listen"]:
        plan.problems.append(f"llama_gateway_host is {settings.gateway_host}, which is not an address of this host.")
    names = key_names(plan.routes)
    plan.warnings += [
        f"llama_key_limits names {'a key itself' if key_tag(name) in names else shown_name(name)}, but llama_api_key "
        "has no such name on any node, so it limits nothing."
        for name in settings.key_limits
        if name not in names.values()
    ]
    if not settings.tls_cert and any(route["tls"] for route in plan.routes):
        plan.warnings.append(
            "The nodes use HTTPS, but the gateway serves plain HTTP, so its clients' keys are not encrypted. "
            "Set llama_tls_cert and llama_tls_key for the gateway's host too."
        )
    wanted, running = (
        gateway.certificates.get(first_certificate(x)) for x in (settings.tls_cert, state["certificate"])
    )
    plan_certificate(plan, "the gateway", wanted, running)
