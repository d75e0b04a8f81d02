"""The work that brings a gateway in step with its nodes."""

from __future__ import annotations

import hashlib
import json
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ...module_utils._base import files
from ...module_utils._operations import gateway
from ...module_utils._releases.release import NOT_A_PAIR, is_pair
from .._plan import staging
from .._plan.result import Plan
from .._settings.reader import GatewaySettings
from .._settings.role_data import ROLES
from . import haproxy
from .routes import Route

OLDEST_HAPROXY = [2, 4]  # the first that can read JSON
UNIT_TEXTS = {path.name: path.read_text() for path in (ROLES / "gateway/files").iterdir()}


def make_gateway_plan(
    settings: GatewaySettings, routes: Sequence[Route], key_tags: list[str], state: dict[str, Any]
) -> tuple[Plan, str]:
    """The plan, whose `files` hold secrets, and the edition that HAProxy must run afterwards."""
    plan = Plan(problems=_problems(settings, routes, state))
    certificate = settings.tls_cert + settings.tls_key
    config, edition = haproxy.render(routes, settings.gateway_port, certificate, key_tags)
    saved = json.dumps({"format": files.FORMAT, "routes": routes, "key_tags": key_tags}, indent=1)
    texts = {
        "certificate": certificate,
        "config": config,
        "reader_config": haproxy.render_reader(routes),
        "routes": saved,
        **UNIT_TEXTS,
    }
    outdated = {
        name: texts[name]
        for name, path in gateway.FILES.items()
        if state["installed"][str(path)] != hashlib.sha256(texts[name].encode()).hexdigest()
    }
    if not state["haproxy"]:
        plan.work["haproxy"] = True
        plan.steps.append("install haproxy")
    staging.plan_agent(plan, state)
    if outdated or state["moved"] or state["running"] != edition or not state["enabled"]:
        plan.work["files"] = outdated
        models = len({route["model"] for route in routes})
        plan.steps.append(f"route port {settings.gateway_port} to {len(routes)} server(s) of {models} model(s)")
    return plan, edition


def _problems(settings: GatewaySettings, routes: Sequence[Route], state: dict[str, Any]) -> list[str]:
    problems = []
    if not routes:
        problems.append("No node has a server that the gateway could reach. Check llama_model and llama_host.")
    if (state["haproxy"] or state["haproxy_offered"] or OLDEST_HAPROXY) < OLDEST_HAPROXY:
        problems.append("The gateway needs HAProxy 2.4 or later. Put it on Ubuntu 22.04, Debian 12 or a newer system.")
    if settings.tls_cert and settings.tls_key and not _is_pair(settings.tls_cert + settings.tls_key):
        problems.append(NOT_A_PAIR)
    owner = state["port_owner"]
    if owner and owner["unit"] != gateway.UNIT:
        holder = owner["unit"] or f"{owner['program']} (pid {owner['pid']})"
        problems.append(f"Port {settings.gateway_port} is held by {holder}. Choose another llama_gateway_port.")
    if state["locks_out"] and not settings.replace_keys:
        problems.append(
            "The nodes' llama_api_key shares no key with the running gateway, so every client would be locked out. "
            "List the running key beside the new one, or set llama_replace_keys=true."
        )
    return problems


def _is_pair(pem: str) -> bool:
    with tempfile.NamedTemporaryFile("w") as file:
        file.write(pem)
        file.flush()
        return is_pair(Path(file.name), Path(file.name))
