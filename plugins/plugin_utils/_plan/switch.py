"""Which instances restart, and why, and which restarts must not happen."""

from __future__ import annotations

from typing import Any

from ...module_utils._base import layout
from ...module_utils._base.sizes import human_size
from ...module_utils._operations import tuning
from ...module_utils._system import ports
from .._memory.sizing import Tenant
from .._settings.reader import NodeSettings, ServerSettings
from .._settings.role_data import UNITS
from . import node_files
from .result import Choice, Plan
from .spec import Spec, diff, differences, make_spec


def unlisted(settings: NodeSettings, state: dict[str, Any]) -> list[str]:
    return [name for name in state["instances"] if name not in {server.name for server in settings.instances}]


def models_served(state: dict[str, Any]) -> list[str]:
    return [found["probe"]["model"] for found in state["instances"].values() if found["probe"]]


def plan_unlisted(plan: Plan, settings: NodeSettings, state: dict[str, Any]) -> None:
    for name in unlisted(settings, state):
        if settings.remove_instances:
            plan.switch().setdefault("remove", []).append(name)
            plan.steps.append(f"remove the instance {name}")
        else:
            plan.warnings.append(
                f"The instance {name} is not in the inventory, and is left as it is. "
                "To remove it, set llama_remove_instances=true."
            )


def plan_port(plan: Plan, server: ServerSettings, settings: NodeSettings, state: dict[str, Any]) -> None:
    owner = state["instances"][server.name]["port_owner"]
    if not owner or owner["instance"] == server.name:
        return
    if settings.remove_instances and owner["instance"] in unlisted(settings, state):
        return
    allowed = settings.take_over or (settings.stop_ollama and owner["unit"] == tuning.OLLAMA)
    if allowed and owner["unit"] and not owner["instance"]:
        plan.serving.append(server.alias)  # it has clients of its own, so it too is replaced in batches
        plan.switch().setdefault("take_over", {})[server.name] = owner["unit"]
        plan.steps.append(f"stop and disable {owner['unit']}, which holds port {server.port}")
    else:
        plan.problems.append(ports.refusal(server.port, owner))


def key_problems(server: ServerSettings, release: dict[str, Any] | None) -> list[str]:
    if release and release["locks_out"] and not server.replace_keys:
        return [
            f"llama_api_key shares no key with the running server {server.name}, so every client would be locked out. "
            "Was the key made afresh on another controller? Bring the running key, list it beside the new one, "
            "or set llama_replace_keys=true."
        ]
    if release and release["spec"]["keyed"] and not server.api_key and not server.allow_anonymous:
        return [
            f"llama_api_key is empty, and the running server {server.name} has a key. "
            "To drop it, set llama_allow_anonymous=true."
        ]
    return []


def plan_release(plan: Plan, choice: Choice, tenant: Tenant, settings: NodeSettings, state: dict[str, Any]) -> None:
    server, found = choice.server, state["instances"][choice.server.name]
    spec = make_spec(tenant, choice.engine, choice.pin, state["hardware"], settings)
    new_keys = bool(found["release"]) and "keys" in found["release"]["other_secrets"]
    plan.instances[server.name] = {**summary(spec, found), "memory": tenant.footprint.total, "new_keys": new_keys}
    rejected = found["rejected"]
    if rejected and rejected["spec"] == spec and "environment" not in rejected["other_secrets"] and not settings.force:
        plan.problems.append(
            f"{server.name} was rolled back from these very settings. Change them, or set llama_force=true. "
            f"What it runs now differs in {', '.join(_changes(found['release'], spec)) or 'nothing else'}."
        )
    if settings.gated and "--path" in server.args:
        plan.problems.append("llama_args holds --path, which a node behind a gateway needs for its health page.")
    reason = _reason_to_switch(plan, choice, spec, settings, state)
    if not reason:
        return
    request = plan.switch()
    plan.pending.append(server.name)
    plan.work["releases"].append({"instance": server.name, "spec": spec, "pin": choice.pin, "memory": tenant.memory})
    if found["active"] and not found["probe"]:
        request.setdefault("failing", {})[server.name] = found["invocation"]
    if node_files.needs_trial(layout.UNIT_TEMPLATE, state):
        request["unit"] = UNITS[layout.UNIT_TEMPLATE]
    size = f"{tenant.load.context} tokens, up to {human_size(tenant.footprint.total)}"
    verb = "restart" if found["release"] else "start"
    plan.steps.append(f"{verb} {server.name} with {server.alias} ({size}){reason}")
    plan.diff.append(diff(server.name, found["release"]["spec"] if found["release"] else None, spec))


def plan_bystanders(plan: Plan) -> None:
    """A compile or a load beside an instance can cost it its memory, so it is proved again too."""
    bystanders = [name for name in plan.instances if name not in plan.pending]
    if plan.pending and bystanders:
        plan.switch()["bystanders"] = bystanders


def summary(spec: Spec, found: dict[str, Any]) -> dict[str, Any]:
    """What the report and the gateway need to know: the instance as it is to be, and as it is `running`."""

    def face(spec: Spec) -> dict[str, Any]:
        return {key: spec[key] for key in ("alias", "host", "port", "tls", "keyed", "devices", "parallel")}

    return {**face(spec), "probe": found["probe"], "running": found["release"] and face(found["release"]["spec"])}


def _changes(release: dict[str, Any], spec: Spec) -> list[str]:
    settings = {"keys": "llama_api_key", "environment": "llama_env"}
    return differences(release["spec"], spec) + [settings.get(x, f"llama_{x}") for x in release["other_secrets"]]


def _reason_to_switch(
    plan: Plan, choice: Choice, spec: Spec, settings: NodeSettings, state: dict[str, Any]
) -> str | None:
    found = state["instances"][choice.server.name]
    release = found["release"]
    if not release:
        return f" on port {spec['port']}"
    changes = _changes(release, spec)
    if node_files.needs_trial(layout.UNIT_TEMPLATE, state):
        changes.append("the unit file")
    if changes:
        return f", for a change of {', '.join(changes)}"
    if not found["probe"]:
        return f", as it does not answer. {found['problem']}"
    if release["stale"] or not release["untouched"]:
        return ", as its files have changed"
    if settings.verify or not choice.engine.stored or not choice.has_model(state):
        return ", if a file had to be repaired"
    return ", if it does not answer after the tuning" if "tuning" in plan.work else None
