"""The files that give a gateway a set of routes."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Sequence
from dataclasses import replace
from typing import TypedDict

from ...module_utils._base import layout
from ...module_utils._base.files import FORMAT
from ...module_utils._contracts.routes import (
    CERTIFICATE,
    CONFIG,
    READER_CONFIG,
    ROUTES,
    Route,
    SavedRoutes,
    script_path,
)
from .._plan import node_files
from .._plan.work import AgentWork
from .._settings.role_data import ROLES
from . import haproxy, script
from .host import Gateway
from .routes import accepted_keys

OLDEST_HAPROXY = [2, 4]
UNIT_TEXTS = {layout.UNITS / path.name: path.read_text() for path in (ROLES / "gateway/files").glob("llamafleet-*")}


class GatewayWork(TypedDict, total=False):
    haproxy: bool
    agent: AgentWork
    files: dict[str, str]  # the texts that are outdated, by their paths. If it is there, HAProxy reloads
    old_scripts: list[str]


def work_for(gateway: Gateway, routes: Sequence[Route]) -> tuple[GatewayWork, str]:
    """The work, which holds secrets, and the edition that HAProxy must run afterwards."""
    state, work = gateway.state, GatewayWork()
    texts, edition = _texts(gateway, routes)
    outdated = {path: text for path, text in texts.items() if state["installed"].get(path) != _checksum(text)}
    if not state["haproxy"]:
        work["haproxy"] = True
    # Where the host serves a model too, the shared agent is replaced only after a trial.
    if agent := node_files.agent_work(state["agents"], may_replace=not state["has_instances"]):
        work["agent"] = agent
    if outdated or state["moved"] or state["running"] != edition or not state["enabled"]:
        work["files"] = outdated
        work["old_scripts"] = [path for path in state["installed"] if path.endswith(".lua") and path not in texts]
    return work, edition


def configured(gateway: Gateway, routes: list[Route]) -> Gateway:
    """The gateway once that work is done."""
    texts, edition = _texts(gateway, routes)
    state, agent = gateway.state.copy(), node_files.agent_path(gateway.state["agents"]).name
    kept = {path: checksum for path, checksum in state["installed"].items() if not path.endswith(".lua")}
    state["installed"] = {**kept, **{path: _checksum(text) for path, text in texts.items()}}
    state.update({"listener": gateway.listener, "key_limits": dict(gateway.key_limits)})
    state["agents"] = {**state["agents"], "stored": [agent], "shared": agent}
    state.update({"haproxy": OLDEST_HAPROXY, "running": edition, "enabled": True, "moved": [], "routes": routes})
    return replace(gateway, state=state)


def _texts(gateway: Gateway, routes: Sequence[Route]) -> tuple[dict[str, str], str]:
    """By path, in the order in which they are written."""
    settings, limits = gateway.settings, dict(gateway.key_limits)
    texts = {} if gateway.only_routes else {CERTIFICATE: settings.tls_cert + settings.tls_key}
    certificate = _checksum(texts[CERTIFICATE]) if texts else gateway.state["installed"][str(CERTIFICATE)]
    memory = gateway.state["memory"]
    main, reader = script.render(routes, limits, memory), script.render_reader(memory)
    texts.update({script_path(_checksum(text)): text for text in (main, reader)})
    texts[CONFIG], edition = haproxy.render(routes, gateway.listener, certificate, script_path(_checksum(main)))
    texts[READER_CONFIG] = haproxy.render_reader(script_path(_checksum(reader)))
    saved = {"format": FORMAT, **SavedRoutes(routes=list(routes), key_tags=accepted_keys(routes), key_limits=limits)}
    texts[ROUTES] = json.dumps(saved, indent=1, sort_keys=True)
    return {str(path): text for path, text in {**texts, **UNIT_TEXTS}.items()}, edition


def _checksum(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
