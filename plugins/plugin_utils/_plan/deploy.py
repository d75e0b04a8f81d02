"""The plan of one node for site.yml and the roles. Nothing here touches a node."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ...module_utils._base import layout
from ...module_utils._base.sizes import human_size
from ...module_utils._base.tls import first_certificate
from ...module_utils._contracts.jobs import ReleaseOrder
from ...module_utils._contracts.model import Pin, describe
from ...module_utils._contracts.recipe import engine_name
from ...module_utils._contracts.state import NodeState, ReadRequest, full_disk, not_mounted
from .._memory import advice, placing_flags, sizing
from .._memory.gateway import gateway_memory
from .._memory.sizing import Tenant
from .._platforms import backends
from .._platforms.engine import choose_engine, toolkit_warnings
from .._settings.reader import NodeSettings, ServerSettings
from .._settings.scope import NODE_ROLES
from .._sharing import pins
from . import chat, node_files, staging, switch, tuning
from .certificates import plan_certificate
from .endpoints import running_instances
from .result import AgentWork, Choice, Node, NodePlan


def read_request(settings: NodeSettings, telemetry: bool) -> ReadRequest:
    return {
        "data_dir": settings.data_dir,
        "installed": node_files.UNIT_PATHS,
        "tuning": tuning.wish_of(settings),
        "instances": {
            server.name: {
                "host": server.host,
                "port": server.port,
                "docker": server.runtime == "docker",
                "engine_path": server.engine_path if server.engine == "existing" else None,
                "gguf_files": placing_flags.gguf_files(placing_flags.flags_of(server)),
            }
            for server in settings.instances
        },
        "telemetry": telemetry,
    }


def plan_node(node: Node, fleet_pins: Sequence[Pin], givers: Mapping[str, str]) -> NodePlan:
    """`givers` names, for each engine, the neighbour that has it or is to compile it."""
    settings, state, roles = node.settings, node.state, node.scope.roles
    plan = NodePlan(node.address, instances=running_instances(node))
    if roles.isdisjoint(NODE_ROLES):
        return plan
    plan.problems += [mistake.message for mistake in node.mistakes if node.scope.requires(mistake.setting)]
    plan.warnings += [*node.warnings, *backends.hardware_warnings(state["hardware"])]
    if state["missing_mount"] and not settings.force:
        plan.problems.append(
            f"{not_mounted(state['missing_mount'])} If that disk is gone for good, set llama_force=true."
        )
        return plan
    engines, models = [], []
    for server in settings.instances:
        needs_engine = "service" in roles or "prerequisites" in node.scope.named or staging.role_of(server) in roles
        if needs_engine and (engine := plan.attempt(choose_engine, server, state, givers if settings.share else {})):
            engines.append((server, engine))
        if node.scope.needs_models and (pin := _pin(plan, server, node, fleet_pins)):
            models.append((server, pin))
    # A stopped instance cannot prove a change, so it gets none. It keeps its share of the memory.
    to_stage = [(server, engine) for server, engine in engines if server.state != "stopped"]
    staging.plan_prerequisites(plan, [engine for _server, engine in to_stage], node)
    staging.plan_engines(plan, to_stage, node)
    to_fetch = [(server, pin) for server, pin in models if server.state != "stopped"]
    staging.plan_models(plan, to_fetch, {server.name: engine for server, engine in engines}, node)
    chosen = {server.name: pin for server, pin in models}
    for server, engine in engines:
        files = chosen[server.name]["resolution"]["files"] if server.name in chosen else []
        plan.warnings += toolkit_warnings(engine, [file["name"] for file in files])
    if "tuning" in roles:
        tuning.plan_tuning(plan, node)
    if "service" in roles:
        _plan_service(plan, [Choice(x, engine, chosen[x.name]) for x, engine in engines if x.name in chosen], node)
    (plan.problems if plan.work else plan.warnings).extend(map(full_disk, state["full_disks"]))
    return plan


def checkable(plan: NodePlan, state: NodeState) -> list[ReleaseOrder]:
    """The releases whose command line can be checked without a change, as their engine is there."""
    orders = plan.work.get("releases", []) if state["groups"] is not None else []
    return [order for order in orders if state["engines"].get(engine_name(order["spec"]["engine"]))]


def _pin(plan: NodePlan, server: ServerSettings, node: Node, fleet_pins: Sequence[Pin]) -> Pin | None:
    if server.model is None:
        return None
    if pin := pins.find(server, node.state, fleet_pins):
        return pin
    found = node.lookups.get(server.name)
    if isinstance(found, dict):
        return pins.make(server, found)
    if found:
        plan.problems.append(found)
    else:
        plan.unresolved.append(f"look up {describe(server.model)} for the instance {server.name}")
    return None


def _plan_service(plan: NodePlan, choices: list[Choice], node: Node) -> None:
    settings, state = node.settings, node.state
    staging.plan_units(plan, settings, state)
    switch.plan_unlisted(plan, settings, state)
    for server in settings.instances:
        switch.plan_state(plan, server, node)
        if server.state == "stopped":
            continue
        if not any(mistake.setting == "llama_api_key" for mistake in node.mistakes):  # a wrong one counts as empty
            plan.problems += switch.key_problems(server, state["instances"][server.name]["release"])
        plan.problems += [
            f"llama_args names {path}, which does not exist on this node."
            for path in state["instances"][server.name]["missing_files"]
        ]
        switch.plan_port(plan, server, settings, state)
        release = state["instances"][server.name]["release"]
        wanted, running = (
            node.certificates.get(first_certificate(x))
            for x in (server.tls_cert, release["certificate"] if release else "")
        )
        plan_certificate(plan, f"the instance {server.name}", wanted, running)
    for choice, tenant in zip(choices, plan.attempt(_plan_memory, plan, choices, settings, state) or []):
        if choice.server.state == "stopped":
            continue
        switch.plan_release(plan, choice, tenant, node)
        plan.warnings += chat.template_warnings(choice.server, choice.pin["resolution"])
    switch.plan_bystanders(plan, [server.name for server in settings.instances])
    agent = node_files.agent_path(state["agents"])
    if state["agents"]["shared"] not in (None, agent.name):
        plan.work["share_agent"] = AgentWork(
            python=state["agents"]["python"], path=str(agent), missing=False, share=True
        )
        plan.steps.append(f"replace {layout.AGENT}, once the new agent has started every instance")


def _plan_memory(plan: NodePlan, choices: list[Choice], settings: NodeSettings, state: NodeState) -> list[Tenant]:
    hardware = state["hardware"]
    others = [] if settings.remove_instances else [state["instances"][x] for x in switch.unlisted(settings, state)]
    taken = [each["release"]["memory"] for each in others if each["release"] and (each["enabled"] or each["active"])]
    room = sizing.room_of(hardware).without(taken)
    count, headers = len(settings.instances), {name: found["headers"] for name, found in state["instances"].items()}
    wanted = [
        sizing.tenant_of(x.server, x.pin["resolution"], x.engine.backend, hardware, count, headers[x.server.name])
        for x in choices
    ]
    releases = [state["instances"][each.server.name]["release"] for each in choices]
    running = [dict(release["spec"]["flags"]).get("--cache-ram") if release else None for release in releases]
    gateway = gateway_memory(hardware["memory"]["total"]) if settings.is_gateway else 0
    shared = room.without([{"main": gateway, "gpu": 0}])
    tenants = sizing.fit_steadily(wanted, running, sizing.beside_desktop(shared, hardware), hardware) if wanted else []
    if tenants and not room.holds(tenants):
        (plan.problems if settings.memory_check else plan.warnings).append(advice.refusal(tenants, room))
    elif tenants and not shared.holds(tenants):
        plan.warnings.append(
            f"The servers leave less than the {human_size(gateway)} that the gateway on this host may take under load. "
            "Lower llama_ctx_size, or put the gateway on another host."
        )
    elif not state["compiling"]:
        ours = [state["instances"][server.name] for server in settings.instances]
        held = sum(each["release"]["memory"]["main"] for each in ours if each["release"] and each["active"])
        plan.warnings += advice.crowding(tenants, hardware["memory"]["available"] + held)
    plan.warnings += [warning for tenant in tenants for warning in advice.warnings(tenant)]
    return tenants
