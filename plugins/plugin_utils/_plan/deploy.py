"""The plan of one node for site.yml and the roles. Nothing here touches a node."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ...module_utils._base import layout
from ...module_utils._base.errors import FleetError
from ...module_utils._base.tls import first_certificate
from ...module_utils._contracts import preset
from ...module_utils._contracts.jobs import ReleaseOrder
from ...module_utils._contracts.lock import LOCK_FILE
from ...module_utils._contracts.model import ModelAccess, Pin
from ...module_utils._contracts.recipe import engine_name
from ...module_utils._contracts.state import NodeState, ReadRequest, full_disk, not_mounted
from .._memory.sizing import Room
from .._platforms import backends, versions
from .._platforms.engine import Engine, choose_engine, toolkit_warnings
from .._settings.assets import Asset
from .._settings.scope import NODE_ROLES
from .._settings.typed import NodeSettings, ServerSettings
from .._sharing import bundle, lock, pins
from . import chat, memory, node_files, staging, switch, tuning, workers
from .certificates import plan_certificate
from .endpoints import running_instances
from .result import Choice, Node, NodePlan, Sized


def read_request(settings: NodeSettings, telemetry: bool, addresses: Mapping[str, str] | None = None) -> ReadRequest:
    """`addresses` are those of its workers."""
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
        "workers": dict(addresses or {}),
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
    for server in (each for each in settings.instances if each.name in engines):
        own = [chosen[asset.key] for asset in server.assets if asset.role == "model" and asset.key in chosen]
        plan.warnings += toolkit_warnings(
            engines[server.name], [x["name"] for y in own for x in y["resolution"]["files"]]
        )
    if "tuning" in roles:
        tuning.plan_tuning(plan, node)
    if "service" in roles:
        choices = {
            server.name: [_choice(each, engines[server.name], chosen) for each in server.served]
            for server in settings.instances
            if server.name in engines and server.assets and all(asset.key in chosen for asset in server.assets)
        }
        left = _plan_service(plan, choices, without_worker(node))
        for server in (each for each in settings.instances if each.is_worker and each.name in engines and left):
            plan.lender = plan.attempt(workers.lender_of, server, engines[server.name], left, node)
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
            f"{LOCK_FILE} decides the revisions. "
            "Run lock.yml with llama_update_lock, and site.yml without llama_update_model."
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


def _choice(model: ServerSettings, engine: Engine, chosen: Mapping[str, Pin]) -> Choice:
    return Choice(model, engine, chosen[model.assets[0].key], {x.role: chosen[x.key] for x in model.assets[1:]})


def without_worker(node: Node) -> Node:
    """With only the instances that serve."""
    if not any(server.is_worker for server in node.settings.instances):
        return node
    settings = replace(node.settings, instances=[server for server in node.settings.instances if not server.is_worker])
    instances = {name: found for name, found in node.state["instances"].items() if name != layout.WORKER_PREFIX}
    return replace(node, settings=settings, state={**node.state, "instances": instances})


def _require_recent_engine(plan: NodePlan, sized: Sized) -> None:
    """Before a compile, where the version tells. The node asks the engine itself."""
    build = versions.build_number(versions.version_in(sized.choices[0].engine.recipe) or "")
    if build and build < preset.NEEDED_BUILD and (sized.server.models or sized.server.idle_timeout):
        plan.problems.append(preset.too_old("llama_models" if sized.server.models else "llama_idle_timeout"))


def _plan_service(plan: NodePlan, choices: memory.Choices, node: Node) -> Room | None:
    """Return the memory that is left."""
    settings, state = node.settings, node.state
    plan.warnings += tuning.power_warnings(node)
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
    sized, left = plan.attempt(memory.plan_memory, plan, choices, node) or ([], None)
    for each in (each for each in sized if each.server.state != "stopped"):
        _require_recent_engine(plan, each)
        switch.plan_release(plan, each, node)
        plan.warnings += [
            x for choice in each.choices for x in chat.template_warnings(choice.server, choice.pin["resolution"])
        ]
    switch.plan_bystanders(plan, [server.name for server in settings.instances])
    if sharing := node_files.share_work(state["agents"]):
        plan.work["share_agent"] = sharing
        plan.steps.append(f"replace {layout.AGENT}, once the new agent has started every instance")
    return left
