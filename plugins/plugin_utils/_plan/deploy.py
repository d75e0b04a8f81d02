"""The plan of one node for site.yml and the roles. Nothing here touches a node."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ...module_utils._base import layout
from ...module_utils._base.errors import FleetError
from ...module_utils._base.sizes import human_size
from ...module_utils._base.tls import first_certificate
from ...module_utils._contracts.hardware import Hardware
from ...module_utils._contracts.jobs import ReleaseOrder
from ...module_utils._contracts.lock import LOCK_FILE
from ...module_utils._contracts.model import ModelAccess, Pin
from ...module_utils._contracts.recipe import engine_name
from ...module_utils._contracts.state import NodeState, ReadRequest, full_disk, not_mounted
from .._memory import advice, sizing
from .._memory.gateway import gateway_memory
from .._memory.sizing import Tenant
from .._platforms import backends
from .._platforms.engine import Engine, choose_engine, toolkit_warnings
from .._settings.assets import Asset
from .._settings.scope import NODE_ROLES
from .._settings.typed import NodeSettings, ServerSettings
from .._sharing import bundle, lock, pins
from . import chat, node_files, staging, switch, tuning
from .certificates import plan_certificate
from .endpoints import running_instances
from .result import AgentWork, Choice, Node, NodePlan
from .spec import make_spec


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
    engines: dict[str, Engine] = {}
    chosen: dict[str, Pin] = {}
    for server in settings.instances:
        needs_engine = "service" in roles or "prerequisites" in node.scope.named or staging.role_of(server) in roles
        if needs_engine and (engine := plan.attempt(_engine, server, node, givers if settings.share else {})):
            engines[server.name] = engine
        for asset in _assets(server, node):
            if pin := plan.attempt(_pin, plan, asset, node, fleet_pins):
                chosen[asset.key] = pin
    # A stopped instance cannot prove a change, so it gets none. It keeps its share of the memory.
    running = [server for server in settings.instances if server.state != "stopped"]
    to_stage = [(server, engines[server.name]) for server in running if server.name in engines]
    staging.plan_prerequisites(plan, [engine for _server, engine in to_stage], node)
    staging.plan_engines(plan, to_stage, node)
    to_fetch = [(server, x, chosen[x.key]) for server in running for x in server.assets if x.key in chosen]
    staging.plan_models(plan, to_fetch, engines, node)
    for name, engine in engines.items():
        files = chosen[name]["resolution"]["files"] if name in chosen else []
        plan.warnings += toolkit_warnings(engine, [file["name"] for file in files])
    if "tuning" in roles:
        tuning.plan_tuning(plan, node)
    if "service" in roles:
        choices = [
            Choice(
                server, engines[server.name], chosen[server.name], {x.role: chosen[x.key] for x in server.assets[1:]}
            )
            for server in settings.instances
            if server.name in engines and server.assets and all(asset.key in chosen for asset in server.assets)
        ]
        _plan_service(plan, choices, node)
    (plan.problems if plan.work else plan.warnings).extend(map(full_disk, state["full_disks"]))
    return plan


def checkable(plan: NodePlan, state: NodeState) -> list[ReleaseOrder]:
    """The releases whose command line can be checked without a change, as their engine is there."""
    orders = plan.work.get("releases", []) if state["groups"] is not None else []
    return [order for order in orders if state["engines"].get(engine_name(order["spec"]["engine"]))]


def to_look_up(node: Node, fleet_pins: Sequence[Pin] = ()) -> list[tuple[Asset, ModelAccess]]:
    """The models and side files that have no pin, and that the plan will not refuse or find in the bundle."""
    return [
        (asset, pins.access_for_look_up(asset, node.state, fleet_pins))
        for server in node.settings.instances
        for asset in _assets(server, node)
        if not node.settings.bundle and (asset.locked or not node.lock) and not pins.find(asset, node.state, fleet_pins)
    ]


def _assets(server: ServerSettings, node: Node) -> list[Asset]:
    """Without the role `service`, a play may put a side file in its place later."""
    assets = server.assets if node.scope.needs_models else []
    return [x for x in assets if x.role == "model" or "service" in node.scope.roles or not x.names_a_path]


def _engine(server: ServerSettings, node: Node, givers: Mapping[str, str]) -> Engine:
    engine = choose_engine(server, node.state, givers)
    entry = lock.engine_entry(server, engine.recipe, node.lock) if node.lock and not server.locked_engine else None
    if entry:
        raise FleetError(lock.not_covered(entry[1]))
    if node.bundle and bundle.has_compiled(node.bundle, engine.name, server.locked_engine):
        return choose_engine(server, node.state, {engine.name: bundle.GIVER})
    return engine


def _pin(plan: NodePlan, asset: Asset, node: Node, fleet_pins: Sequence[Pin]) -> Pin | None:
    if node.lock and not asset.locked:
        raise FleetError(lock.not_covered(lock.name_of(asset)))
    if node.lock and asset.update:
        raise FleetError(
            f"{LOCK_FILE} decides the revisions. Run lock.yml with llama_update_model, and site.yml without."
        )
    if pin := pins.find(asset, node.state, fleet_pins):
        return pin
    found = bundle.resolution_of(asset, node.bundle) if node.bundle else node.lookups.get(asset.key)
    if isinstance(found, dict):
        return pins.make(asset, found)
    if found:
        raise FleetError(found)
    plan.unresolved.append(f"look up {asset.label} for the instance {asset.instance}")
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
        switch.plan_port(plan, server, settings, state)
        release = state["instances"][server.name]["release"]
        wanted, running = (
            node.certificates.get(first_certificate(x))
            for x in (server.tls_cert, release["certificate"] if release else "")
        )
        plan_certificate(plan, f"the instance {server.name}", wanted, running)
    tenants = plan.attempt(_plan_memory, plan, choices, settings, state) or []
    for choice, tenant in zip(choices, (tenants and _as_first_sized(choices, node)) or tenants):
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


def _tenant(choice: Choice, count: int, hardware: Hardware) -> Tenant:
    headers = {role: pin["resolution"]["header"] for role, pin in choice.side_pins.items()}
    return sizing.tenant_of(choice.server, choice.pin["resolution"], choice.engine.backend, hardware, count, headers)


def _as_first_sized(choices: list[Choice], node: Node) -> list[Tenant] | None:
    """A converted model's first release is sized by an estimate. The true header alone is no reason to restart it."""

    def estimated(pin: Pin) -> Pin:
        found = pin["resolution"]
        return (
            {**pin, "resolution": {**found, "header": found["conversion"]["estimate"]}}
            if "conversion" in found
            else pin
        )

    first = [
        replace(x, pin=estimated(x.pin), side_pins={k: estimated(v) for k, v in x.side_pins.items()}) for x in choices
    ]
    if first == choices:
        return None
    unseen = NodePlan(node.address)
    tenants = unseen.attempt(_plan_memory, unseen, first, node.settings, node.state) or []
    specs = [make_spec(tenant, x, node.state["hardware"], node.settings) for x, tenant in zip(choices, tenants)]
    releases = [node.state["instances"][choice.server.name]["release"] for choice in choices]
    return tenants if specs == [release and release["spec"] for release in releases] else None


def _plan_memory(plan: NodePlan, choices: list[Choice], settings: NodeSettings, state: NodeState) -> list[Tenant]:
    hardware = state["hardware"]
    others = [] if settings.remove_instances else [state["instances"][x] for x in switch.unlisted(settings, state)]
    taken = [each["release"]["memory"] for each in others if each["release"] and (each["enabled"] or each["active"])]
    room = sizing.room_of(hardware).without(taken)
    wanted = [_tenant(choice, len(settings.instances), hardware) for choice in choices]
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
