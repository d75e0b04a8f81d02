"""What would change on a gateway, in words, and what refuses that."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from ...module_utils._base.tls import first_certificate
from ...module_utils._contracts.keys import key_tag
from ...module_utils._contracts.routes import (
    CERTIFICATE,
    UNIT,
    Listener,
    Route,
    is_gone,
)
from ...module_utils._contracts.state import full_disk
from .._plan.certificates import check_certificate
from .._plan.draft import Draft
from .._plan.outcome import NodeOutcome
from .._plan.spec import diff_of
from .._plan.work import INSTALL_AGENT
from .._settings.values import shown_name
from . import script
from .files import OLDEST_HAPROXY, GatewayWork, work_for
from .host import Gateway
from .plan import IN_A_SLICE, NO_ROUTES, START, GatewayPlan, kept_routes_of
from .routes import accepted_keys, described, distinct, is_closed, key_names


def plan_gateway(
    name: str,
    gateway: Gateway,
    outcomes: Mapping[str, NodeOutcome],
    unread_keys: Mapping[str, Collection[str]] | None = None,
) -> GatewayPlan:
    state, members, draft = gateway.state, set(gateway.nodes), Draft()
    plan = GatewayPlan(
        gateway.address, unread_keys=unread_keys or {}, wanted=gateway.wanted, statuses=state["statuses"]
    )
    if gateway.only_routes and not state["listener"]:
        return plan
    saved = [route for route in state["routes"] if route["node"] in members]
    plan = replace(plan, kept=kept_routes_of(gateway))
    routes = plan.routes_after(name, saved, {node: outcomes[node] for node in outcomes if node in members})
    if not routes and not state["routes"]:  # a new gateway that is set up before its nodes
        routes = distinct(gateway.listed)
        plan = replace(plan, kept=routes)
    if not gateway.only_routes:
        _check_settings(draft, gateway, routes)
    draft.problems += _route_problems(routes)
    answering = {
        route["node"]
        for route in state["routes"]
        if not route["external"] and not is_gone(state["statuses"].get(route["server"], ""))
    }
    draft.warnings += [
        f"{node} has left the inventory, so the gateway no longer routes to it. It keeps serving there, with the keys "
        "that it has now. To stop it, put it back and run uninstall.yml with --limit."
        for node in sorted(answering - members)
    ]
    if routes and (found := draft.attempt(work_for, gateway, routes)):
        _describe(draft, gateway, routes, found[0])
    if draft.steps:
        draft.problems += map(full_disk, state["full_disks"])
        if gateway.is_slice:
            draft.problems.append(f"The gateway must see every node. {IN_A_SLICE}")
    plan = replace(plan, routes=routes, problems=draft.problems, warnings=draft.warnings)
    return plan if draft.problems else replace(plan, steps=draft.steps, diff=draft.diff)


def _describe(draft: Draft, gateway: Gateway, routes: Sequence[Route], work: GatewayWork) -> None:
    state, listener = gateway.state, gateway.listener
    if "haproxy" in work:
        draft.steps.append("install haproxy")
    if "agent" in work:
        draft.steps.append(INSTALL_AGENT)
    if "files" not in work:
        return
    before, after = _outline(state["listener"], state["routes"]), _outline(listener, routes)
    changes = []
    if listener != state["listener"]:
        instead = f", instead of {before['listens']}" if state["listener"] else ""
        changes.append(f"make the gateway serve {after['listens']}{instead}")
    elif str(CERTIFICATE) in work["files"]:
        changes.append("replace the gateway's certificate")
    changes += [f"know the node {former} by its new name, {node}" for former, node in gateway.renamed.items()]
    changes += _route_changes(state["routes"], routes)
    if state["routes"] and accepted_keys(state["routes"]) != accepted_keys(routes):
        changes.append(_key_change(state["routes"], routes))
    elif state["routes"] and key_names(state["routes"]) != key_names(routes):
        changes.append("change the names of the API keys at the gateway")
    if state["key_limits"] != gateway.key_limits:
        changes.append("change the limits of the API keys")
    changes += _name_changes(state["routes"], routes)
    if not changes and not work["files"] and not state["running"]:
        changes.append(START)
    draft.steps += changes or ["reload the gateway with an updated configuration"]
    draft.diff.append(diff_of("the gateway", before, after))


def _key_change(before: Sequence[Route], after: Sequence[Route]) -> str:
    old, new = set(accepted_keys(before)), set(accepted_keys(after))
    if not new:
        return "let clients use the gateway without a key"
    names = key_names([*after, *before])
    changes = [
        f"{verb} {_keys_in_words([names[tag] for tag in tags])}"
        for verb, tags in (("add", new - old), ("revoke", old - new))
        if tags
    ]
    return f"{', and '.join(changes)} at the gateway" + ("" if old else ", which needed none so far")


def _keys_in_words(names: Sequence[str]) -> str:
    named, unnamed = sorted(filter(None, names)), names.count("")
    parts = [f"the {'key' if len(named) == 1 else 'keys'} {', '.join(named)}"] if named else []
    if unnamed:
        parts.append(f"{'a key' if unnamed == 1 else f'{unnamed} keys'} without a name")
    return " and ".join(parts)


def _route_changes(before: Sequence[Route], after: Sequence[Route]) -> Iterator[str]:
    old = {route["server"]: route for route in before}
    new = {route["server"]: route for route in after}
    for name, route in new.items():
        if name not in old:
            yield f"route {route['model']} to {described(route)}"
    listed = {route["model"] for route in after}
    for name, route in old.items():
        if name not in new:
            ending = "" if route["model"] in listed else ", and stop listing it"
            yield f"stop routing {route['model']} to {described(route)}{ending}"
    served = {route["model"] for route in after if not route["resting"]}
    for name, route in new.items():
        if name in old and route["resting"] != old[name]["resting"]:
            is_last = is_closed(route) and route["model"] not in served
            ending = f", which is the last server of {route['model']}" if is_last else ""
            place = "out of" if route["resting"] else "in"
            yield f"mark {route['model']} on {described(route)} as {place} service{ending}"


def _name_changes(before: Sequence[Route], after: Sequence[Route]) -> Iterator[str]:
    old_names = script.names_of(before)
    for model, names in script.names_of(after).items():
        had = old_names.get(model, [])
        yield from (f"answer to {name} with {model}" for name in names[1:] if name not in had)
        yield from (f"stop answering to {name} with {model}" for name in had if name not in names)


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


def _check_settings(draft: Draft, gateway: Gateway, routes: Sequence[Route]) -> None:
    settings, state, owner = gateway.settings, gateway.state, gateway.state["port_owner"]
    draft.problems += [mistake.message for mistake in gateway.mistakes]
    draft.warnings += gateway.warnings
    if (state["haproxy"] or state["haproxy_offered"] or OLDEST_HAPROXY) < OLDEST_HAPROXY:
        draft.problems.append(
            "The gateway needs HAProxy 2.4 or later. Put it on Ubuntu 22.04, Debian 12 or a newer system."
        )
    if owner and owner["unit"] != UNIT:
        holder = owner["unit"] or f"{owner['program']} (pid {owner['pid']})"
        draft.problems.append(f"Port {settings.gateway_port} is held by {holder}. Choose another llama_gateway_port.")
    if not state["can_listen"]:
        draft.problems.append(f"llama_gateway_host is {settings.gateway_host}, which is not an address of this host.")
    names = key_names(routes)
    draft.warnings += [
        f"llama_key_limits names {'a key itself' if key_tag(name) in names else shown_name(name)}, but llama_api_key "
        "has no such name on any node, so it limits nothing."
        for name in settings.key_limits
        if name not in names.values()
    ]
    if not settings.tls_cert and any(route["tls"] for route in routes):
        draft.warnings.append(
            "The nodes use HTTPS, but the gateway serves plain HTTP, so its clients' keys are not encrypted. "
            "Set llama_tls_cert and llama_tls_key for the gateway's host too."
        )
    wanted, running = (
        gateway.certificates.get(first_certificate(x)) for x in (settings.tls_cert, state["certificate"])
    )
    check_certificate(draft, "the gateway", gateway.address, wanted, running)
