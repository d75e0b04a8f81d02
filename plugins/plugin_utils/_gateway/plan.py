"""The plan of a gateway, and the files that give it a set of routes."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypedDict

from ...module_utils._base.files import FORMAT
from ...module_utils._contracts.routes import FILES, UNIT, GatewayState, Listener, Route, SavedRoutes
from .._plan import node_files
from .._plan.outcome import NodeOutcome
from .._plan.result import AgentWork, Plan
from .._plan.spec import diff_of
from .._plan.staging import INSTALL_AGENT
from .._settings.reader import GatewaySettings, Mistake
from .._settings.role_data import ROLES
from . import haproxy
from .routes import accepted_keys, described, routes_to

OLDEST_HAPROXY = [2, 4]  # the first that can read JSON
NO_ROUTES = "The gateway has no server to route to. Deploy a node first, and check that its llama_host is not loopback."
UNIT_TEXTS = {path.name: path.read_text() for path in (ROLES / "gateway/files").iterdir()}


@dataclass(frozen=True)
class Gateway:
    """A gateway as it was read."""

    address: str
    settings: GatewaySettings
    state: GatewayState
    nodes: Sequence[str]  # all of the inventory's
    mistakes: Sequence[Mistake] = ()
    warnings: Sequence[str] = ()


@dataclass
class GatewayPlan(Plan):
    routes: list[Route] = field(default_factory=list)  # once every node has switched
    kept: list[Route] = field(default_factory=list)  # those of them to nodes that were not read


class GatewayWork(TypedDict, total=False):
    haproxy: bool
    agent: AgentWork
    files: dict[str, str]  # the texts that are outdated, by their names in FILES. If it is there, HAProxy reloads


def plan_gateway(
    name: str, gateway: Gateway, outcomes: Mapping[str, NodeOutcome], listed: Sequence[Route | None]
) -> GatewayPlan:
    """`listed` has the inventory's routes to the nodes that are outside the run."""
    members = set(gateway.nodes)
    wished = {route["server"]: route for route in listed if route}
    kept = {route["server"]: route for route in gateway.state["routes"] if route["node"] in members} | wished
    plan = GatewayPlan(gateway.address, kept=list(kept.values()), warnings=list(gateway.warnings))
    plan.routes = routes_to({node: each for node, each in outcomes.items() if node in members}, name, plan.kept)
    plan.problems += [mistake.message for mistake in gateway.mistakes] + _problems(gateway, plan.routes, bool(wished))
    if plan.routes and (found := plan.attempt(work_for, gateway, plan.routes)):
        _describe(plan, gateway, found[0])
    return plan


def work_for(gateway: Gateway, routes: Sequence[Route]) -> tuple[GatewayWork, str]:
    """The work, which holds secrets, and the edition that HAProxy must run afterwards."""
    state, work = gateway.state, GatewayWork()
    texts, edition = _texts(gateway.settings, routes)
    outdated = {
        name: texts[name] for name, path in FILES.items() if state["installed"][str(path)] != _checksum(texts[name])
    }
    if not state["haproxy"]:
        work["haproxy"] = True
    # Where the host serves a model too, the shared agent is replaced only after a trial.
    if agent := node_files.agent_work(state["agents"], may_replace=not state["has_instances"]):
        work["agent"] = agent
    if outdated or state["moved"] or state["running"] != edition or not state["enabled"]:
        work["files"] = outdated
    return work, edition


def configured(gateway: Gateway, routes: list[Route]) -> Gateway:
    """The gateway once that work is done."""
    texts, edition = _texts(gateway.settings, routes)
    state, agent = gateway.state.copy(), node_files.agent_path(gateway.state["agents"]).name
    state["installed"] = {str(path): _checksum(texts[name]) for name, path in FILES.items()}
    state["agents"] = {**state["agents"], "stored": [agent], "shared": agent}
    state.update({"haproxy": OLDEST_HAPROXY, "running": edition, "enabled": True, "moved": [], "routes": routes})
    return replace(gateway, state=state)


def _texts(settings: GatewaySettings, routes: Sequence[Route]) -> tuple[dict[str, str], str]:
    certificate, key_tags = settings.tls_cert + settings.tls_key, accepted_keys(routes)
    config, edition = haproxy.render(routes, settings.gateway_port, certificate, key_tags)
    saved = json.dumps(
        {"format": FORMAT, **SavedRoutes(routes=list(routes), key_tags=key_tags)}, indent=1, sort_keys=True
    )
    texts = {"certificate": certificate, "config": config, "reader_config": haproxy.render_reader(routes)}
    return {**texts, "routes": saved, **UNIT_TEXTS}, edition


def _checksum(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _describe(plan: GatewayPlan, gateway: Gateway, work: GatewayWork) -> None:
    settings, state = gateway.settings, gateway.state
    plan.steps += ["install haproxy"] if "haproxy" in work else []
    plan.steps += [INSTALL_AGENT] if "agent" in work else []
    if "files" not in work:
        return
    listener = Listener(port=settings.gateway_port, tls=bool(settings.tls_cert))
    before, after = _outline(state["listener"], state["routes"]), _outline(listener, plan.routes)
    changes = []
    if listener != state["listener"]:
        instead = f", instead of {before['listens']}" if state["listener"] else ""
        changes.append(f"make the gateway serve {after['listens']}{instead}")
    elif "certificate" in work["files"]:
        changes.append("replace the gateway's certificate")
    old, new = ({route["server"]: route for route in routes} for routes in (state["routes"], plan.routes))
    changes += [f"route {x['model']} to {described(x)}" for name, x in new.items() if name not in old]
    changes += [f"stop routing {x['model']} to {described(x)}" for name, x in old.items() if name not in new]
    if old and accepted_keys(state["routes"]) != accepted_keys(plan.routes):
        changes.append("change the API keys that the gateway accepts")
    plan.steps += changes or ["reload the gateway with an updated configuration"]
    plan.diff.append(diff_of("the gateway", before, after))


def _outline(listener: Listener | None, routes: Sequence[Route]) -> dict[str, str]:
    if listener is None:
        return {}
    return {
        "listens": f"{'HTTPS' if listener['tls'] else 'HTTP'} on port {listener['port']}",
        "API keys": str(len(accepted_keys(routes)) or "none needed"),
        **{
            f"{x['model']} on {described(x)}": f"{'HTTPS' if x['tls'] else 'HTTP'}, {x['slots']} at once"
            for x in routes
        },
    }


def _problems(gateway: Gateway, routes: Sequence[Route], from_inventory: bool) -> list[str]:
    settings, state, problems = gateway.settings, gateway.state, []
    before, after = accepted_keys(state["routes"]), accepted_keys(routes)
    if not routes:
        problems.append(NO_ROUTES)
    elif not after and not any(route["anonymous"] for route in routes):
        problems.append("The gateway would have no key. Set llama_api_key, or llama_allow_anonymous=true.")
    if (state["haproxy"] or state["haproxy_offered"] or OLDEST_HAPROXY) < OLDEST_HAPROXY:
        problems.append("The gateway needs HAProxy 2.4 or later. Put it on Ubuntu 22.04, Debian 12 or a newer system.")
    owner = state["port_owner"]
    if owner and owner["unit"] != UNIT:
        holder = owner["unit"] or f"{owner['program']} (pid {owner['pid']})"
        problems.append(f"Port {settings.gateway_port} is held by {holder}. Choose another llama_gateway_port.")
    # A node that is in the run refuses such keys itself.
    if from_inventory and before and after and set(before).isdisjoint(after) and not settings.replace_keys:
        problems.append(
            "The nodes' llama_api_key shares no key with the running gateway, so every client would be locked out. "
            "List the running key beside the new one, or set llama_replace_keys=true."
        )
    return problems
