"""Settings and a node's state in, the work to do out. Nothing here touches a node."""

from __future__ import annotations

from typing import Any, Callable

from ...module_utils._contracts.model import Projector, Resolution, Source
from ...module_utils._hardware.detect import Hardware
from .._memory import advice, sizing
from .._memory.sizing import Tenant
from .._platforms import backends
from .._platforms.engine import choose_engine
from .._settings.reader import NodeSettings, ServerSettings
from .._sharing import pins
from .._sharing.pins import Pin
from .._sharing.rounds import Fleet
from . import node_files, staging, switch, tuning
from .result import Choice, Plan

Resolver = Callable[[ServerSettings, Source, Projector], Resolution]


def read_request(settings: NodeSettings) -> dict[str, Any]:
    return {
        "data_dir": settings.data_dir,
        "installed": node_files.PATHS,
        "tuning": tuning.wish_of(settings),
        "instances": {
            server.name: {
                "host": server.host,
                "port": server.port,
                "docker": server.runtime == "docker",
                "engine_path": server.engine_path if server.engine == "existing" else None,
            }
            for server in settings.instances
        },
    }


def make_plan(settings: NodeSettings, state: dict[str, Any], resolve: Resolver, fleet: Fleet | None = None) -> Plan:
    """`fleet` has what the other nodes offer."""
    plan = Plan(problems=unsupported(state["hardware"]))
    if plan.problems:
        return plan
    plan.warnings += backends.hardware_warnings(state["hardware"])
    plan.serving = switch.models_served(state)
    known = {**state, "pins": [*state["pins"], *({**pin, "outdated": False} for pin in (fleet.pins if fleet else []))]}
    choices = []
    for server in settings.instances:
        plan.problems += switch.key_problems(server, state["instances"][server.name]["release"])
        engine = plan.attempt(choose_engine, server, state, fleet.givers if fleet and settings.share else {})
        pin = pins.find(server, known) or plan.attempt(_resolved, server, known, resolve)
        if engine and pin:
            choices.append(Choice(server, engine, pin))

    staging.plan_prerequisites(plan, choices, state)
    staging.plan_engines(plan, choices, settings, state)
    staging.plan_models(plan, choices, settings, state)
    staging.plan_units(plan, settings, state)

    if work := plan.attempt(tuning.tuning_work, settings, state["tuning"]):
        plan.work["tuning"] = {**work, "unit": node_files.TUNING_UNIT}
        plan.steps.append(tuning.describe(work["request"]["wish"]))
    switch.plan_unlisted(plan, settings, state)
    for server in settings.instances:
        switch.plan_port(plan, server, settings, state)
    for choice, tenant in zip(choices, plan.attempt(_plan_memory, plan, choices, settings, state) or []):
        switch.plan_release(plan, choice, tenant, settings, state)
    switch.plan_bystanders(plan)
    return plan


def unsupported(hardware: Hardware) -> list[str]:
    if hardware["system"] != "Linux":
        system = "macOS" if hardware["system"] == "Darwin" else hardware["system"]
        return [f"This host runs {system}. A node needs Linux with systemd."]
    return [] if hardware["systemd"] else ["This host does not run systemd, which a node needs to keep its server up."]


def _resolved(server: ServerSettings, state: dict[str, Any], resolve: Resolver) -> Pin:
    return pins.make(server, resolve(server, *pins.sources_to_resolve(server, state)))


def _plan_memory(plan: Plan, choices: list[Choice], settings: NodeSettings, state: dict[str, Any]) -> list[Tenant]:
    hardware = state["hardware"]
    others = [] if settings.remove_instances else [state["instances"][x] for x in switch.unlisted(settings, state)]
    taken = [each["release"]["memory"] for each in others if each["release"] and (each["enabled"] or each["active"])]
    room = sizing.room_of(hardware).without(taken)
    wanted = [
        sizing.tenant_of(each.server, each.pin["resolution"], each.engine.backend, hardware, len(settings.instances))
        for each in choices
    ]
    tenants = sizing.fit(wanted, sizing.beside_desktop(room, hardware)) if wanted else []
    if tenants and not room.holds(tenants):
        (plan.problems if settings.memory_check else plan.warnings).append(advice.refusal(tenants, room))
    elif not state["compiling"]:
        ours = [state["instances"][server.name] for server in settings.instances]
        held = sum(each["release"]["memory"]["main"] for each in ours if each["release"] and each["active"])
        plan.warnings += advice.crowding(tenants, hardware["memory"]["available"] + held)
    plan.warnings += [warning for tenant in tenants for warning in advice.warnings(tenant)]
    return tenants
