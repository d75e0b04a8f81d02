"""The size of each instance of a node, and what is left to lend."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from ...module_utils._base.sizes import human_size
from ...module_utils._contracts.model import Pin
from ...module_utils._contracts.spec import models_of
from .._memory import advice, sizing, split
from .._memory.gateway import gateway_memory
from .._memory.sizing import Room, Tenant
from .._settings.typed import ServerSettings
from . import speed, switch, workers
from .result import Boost, Choice, Node, NodePlan, Sized
from .spec import make_spec

Choices = dict[str, list[Choice]]  # by instance


def plan_memory(plan: NodePlan, choices: Choices, node: Node) -> tuple[list[Sized], Room]:
    sized, left = _plan(plan, choices, node)
    return _as_first_sized(choices, node) or sized, left


def _plan(plan: NodePlan, choices: Choices, node: Node) -> tuple[list[Sized], Room]:
    settings, state, hardware = node.settings, node.state, node.state["hardware"]
    others = [] if settings.remove_instances else [state["instances"][x] for x in switch.unlisted(settings, state)]
    taken = [each["release"]["memory"] for each in others if each["release"] and (each["enabled"] or each["active"])]
    room = sizing.room_of(hardware).without(taken)
    gateway = gateway_memory(hardware["memory"]["total"]) if settings.is_gateway else 0
    shared = room.without([{"main": gateway, "gpu": 0}])
    left = sizing.beside_desktop(shared, hardware)
    # Its own instances never grow into what it lends, as its head changes at another moment.
    lent = [each["memory"] for each in state["workers"].values() if each["runs"]]
    lent = sorted(lent, key=lambda each: each["main"] + each["gpu"])[-1:]
    servers = [server for server in settings.instances if server.name in choices]
    alone = {server.name: choices[server.name] for server in servers if not server.workers}
    tenants, boosts = _fit(plan, alone, left.without(lent), room.without(lent), node) if alone else ([], {})
    _judge(plan, tenants, room.without(lent), shared.without(lent), gateway, node)
    if plan.shortfall and any(each["main"] + each["gpu"] for each in lent):
        plan.problems.append(
            f"Its worker holds {human_size(lent[0]['main'] + lent[0]['gpu'])} for another node. "
            "To get some of that back, lower that node's llama_ctx_size in a run of its own. "
            "If that node is gone, set llama_remove_instances=true."
        )
    sized = {}
    for server in (each for each in servers if not each.workers):
        own = [tenant for tenant in tenants if tenant.server.name == server.name]
        added = {tenant.server.alias: boosts[server.name, tenant.server.alias] for tenant in own}
        sized[server.name] = Sized(server, choices[server.name], own, sizing.memory_of(own), boosts=added)
    left = left.beside(tenants)
    for server in (each for each in servers if each.workers):  # it has other nodes to turn to, so it comes last
        if found := plan.attempt(_plan_split, plan, server, choices, left, node):
            sized[server.name], left = found, left.without([found.memory])
    plan.warnings += [x for each in sized.values() for tenant in each.tenants for x in advice.warnings(tenant)]
    return [sized[server.name] for server in servers if server.name in sized], left


def _fit(
    plan: NodePlan, choices: Choices, to_fill: Room, limit: Room, node: Node
) -> tuple[list[Tenant], dict[tuple[str, str], list[Boost]]]:
    """Each model at its size, and what it gained, by instance and name."""
    models = [choice for own in choices.values() for choice in own]
    added: list[list[Boost]] = [[] for _each in models]

    def fitted(candidates: list[Choice]) -> list[Tenant]:
        wanted = [_tenant(choice, node) for choice in candidates]
        return sizing.fit_steadily(wanted, [_cache_now(x, node) for x in wanted], to_fill, node.state["hardware"])

    def with_boost(candidates: list[Choice], index: int, boost: Boost) -> list[Choice]:
        return [speed.boosted(x, boost) if place == index else x for place, x in enumerate(candidates)]

    def shrunk(indexes: Collection[int]) -> list[Choice]:
        return [speed.boosted(x, speed.SMALLER_CACHE) if place in indexes else x for place, x in enumerate(models)]

    tenants = fitted(models)
    if node.settings.memory_check and not limit.holds(tenants):
        needed = {index for index, choice in enumerate(models) if speed.can_shrink_cache(choice)}
        if limit.holds(fitted(shrunk(needed))):
            for index in sorted(needed, key=lambda index: tenants[index].footprint.context):
                needed -= {index} if limit.holds(fitted(shrunk(needed - {index}))) else set()
            models, tenants = shrunk(needed), fitted(shrunk(needed))
            added = [[speed.SMALLER_CACHE] * (index in needed) for index in range(len(models))]
    plain = tenants
    for index, choice in enumerate(list(models)):
        plan.warnings += speed.calibration_warnings(choice, node)
        for boost in speed.boosts_for(choice, node):
            faster = with_boost(models, index, boost)
            if limit.holds(refitted := fitted(faster)) and all(map(_costs_little, plain, refitted)):
                models, tenants, added[index] = faster, refitted, [*added[index], boost]
            elif limit.holds(plain):
                plan.warnings.append(
                    f"{choice.server.alias} would be faster with {speed.spelt(boost.flags)}, as {boost.why}, but the "
                    "memory is too small for that. Lower llama_ctx_size, or put the flags in llama_args."
                )
    return tenants, {(x.server.name, x.server.alias): own for x, own in zip(models, added)}


def _costs_little(before: Tenant, after: Tenant) -> bool:
    keeps_context = after.load.context >= before.load.context * 3 / 4
    return keeps_context and after.load.gpu_layers == before.load.gpu_layers and after.at_once >= before.at_once


def _judge(plan: NodePlan, tenants: list[Tenant], room: Room, shared: Room, gateway: int, node: Node) -> None:
    settings, state = node.settings, node.state
    if tenants and not room.holds(tenants):
        (plan.problems if settings.memory_check else plan.warnings).append(advice.refusal(tenants, room))
        beyond, largest = room.beside(tenants), max(tenants, key=lambda each: each.footprint.total)
        if settings.memory_check and not largest.at_once:
            plan.shortfall = max(-beyond.spare_main, 0) + max(-beyond.gpu, 0) * (not room.spills)
    elif tenants and not shared.holds(tenants):
        plan.warnings.append(
            f"The servers leave less than the {human_size(gateway)} that the gateway on this host may take under load. "
            "Lower llama_ctx_size, or put the gateway on another host."
        )
    elif not state["compiling"]:
        ours = [state["instances"][server.name] for server in settings.instances]
        held = sum(each["release"]["memory"]["main"] for each in ours if each["release"] and each["active"])
        plan.warnings += advice.crowding(tenants, state["hardware"]["memory"]["available"] + held)


def _plan_split(plan: NodePlan, server: ServerSettings, choices: Choices, room: Room, node: Node) -> Sized:
    (choice,) = choices[server.name]
    found = split.fit_split(_tenant(choice, node), room, workers.lent_seats(server, choice.engine, node))
    if not all(part.layers for part in found.parts):
        plan.problems.append(f"{server.alias} has fewer layers than llama_workers has devices. Name fewer workers.")
    elif not found.fits(room):
        (plan.problems if node.settings.memory_check else plan.warnings).append(split.refusal(found, node.name))
    elif room.holds([found.tenant]):
        plan.warnings.append(
            f"{server.alias} fits on this node alone, and will not be faster with llama_workers: the nodes take turns. "
            "To serve more clients, give each node the model, behind a gateway."
        )
    return Sized(server, choices[server.name], [found.tenant], found.memory_on(split.HEAD), found)


def _tenant(choice: Choice, node: Node) -> Tenant:
    headers = {role: pin["resolution"]["header"] for role, pin in choice.side_pins.items()}
    servers, resolution, hardware = node.settings.instances, choice.pin["resolution"], node.state["hardware"]
    tenant = sizing.tenant_of(choice.server, resolution, choice.engine.backend, hardware, len(servers), headers)
    return tenant._replace(at_once=int(any(x.models for x in servers if x.name == choice.server.name)))


def _cache_now(tenant: Tenant, node: Node) -> object:
    release = node.state["instances"][tenant.server.name]["release"]
    models = models_of(release["spec"]) if release else []
    same = [each for each in models if each["alias"] == tenant.server.alias] or models
    return dict(same[0]["flags"]).get("--cache-ram") if same else None


def _as_first_sized(choices: Choices, node: Node) -> list[Sized] | None:
    """A converted model's first release is sized by an estimate. The true header alone is no reason to restart it."""

    def estimated(pin: Pin) -> Pin:
        found = pin["resolution"]
        if "conversion" not in found:
            return pin
        return {**pin, "resolution": {**found, "header": found["conversion"]["estimate"]}}

    def as_first(choice: Choice) -> Choice:
        return replace(
            choice, pin=estimated(choice.pin), side_pins={k: estimated(v) for k, v in choice.side_pins.items()}
        )

    first, unseen = {name: list(map(as_first, own)) for name, own in choices.items()}, NodePlan(node.address)
    if first == choices:
        return None
    sized = (unseen.attempt(_plan, unseen, first, node) or ([], None))[0]
    specs = [make_spec(x, node.state["hardware"], node.settings, workers.workers_for(x, node)[0]) for x in sized]
    releases = [node.state["instances"][name]["release"] for name in choices]
    is_same = specs == [release and release["spec"] for release in releases]
    return [each._replace(choices=choices[each.server.name]) for each in sized] if is_same else None
