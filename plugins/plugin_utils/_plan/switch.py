"""Which instances restart, and why, and which restarts must not happen."""

from __future__ import annotations

from ...module_utils._base import layout
from ...module_utils._base.sizes import human_size
from ...module_utils._contracts.jobs import ReleaseOrder
from ...module_utils._contracts.keys import key_tag
from ...module_utils._contracts.spec import ServerSpec, models_of, serves_alike
from ...module_utils._contracts.state import NodeState, ReleaseState, port_refusal
from ...module_utils._contracts.tuning import OLLAMA
from .._memory.sizing import Tenant
from .._settings.role_data import UNITS
from .._settings.typed import NodeSettings, ServerSettings
from . import node_files, speed, workers
from .endpoints import endpoint_of
from .result import InstancePlan, Node, NodePlan, Sized
from .spec import diff, differences, make_spec

_STATE_STEPS = {
    "serving": "put the instance {} back in service",
    "drained": "drain the instance {}: its requests finish, and the gateway sends it no more",
    "stopped": "stop the instance {} once its requests have finished, and keep it stopped",
}


def unlisted(settings: NodeSettings, state: NodeState) -> list[str]:
    return [name for name in state["instances"] if name not in {server.name for server in settings.instances}]


def plan_unlisted(plan: NodePlan, settings: NodeSettings, state: NodeState) -> None:
    for name in unlisted(settings, state):
        if settings.remove_instances:
            plan.switch().setdefault("remove", []).append(name)
            plan.instances.setdefault(name, InstancePlan()).leaving = True
            plan.steps.append(f"remove the instance {name}")
        else:
            plan.warnings.append(
                f"The instance {name} is not in the inventory, and is left as it is. "
                "To remove it, set llama_remove_instances=true."
            )


def plan_port(plan: NodePlan, server: ServerSettings, settings: NodeSettings, state: NodeState) -> None:
    owner = state["instances"][server.name]["port_owner"]
    if not owner or owner["instance"] == server.name:
        return
    if settings.remove_instances and owner["instance"] in unlisted(settings, state):
        return
    allowed = settings.take_over or (settings.stop_ollama and owner["unit"] == OLLAMA)
    if allowed and owner["unit"] and not owner["instance"]:
        plan.taking_over += [
            each.alias for each in server.served
        ]  # it has clients of its own, so it too is replaced in batches
        plan.switch().setdefault("take_over", {})[server.name] = owner["unit"]
        plan.steps.append(f"stop and disable {owner['unit']}, which holds port {server.port}")
    else:
        plan.problems.append(port_refusal(server.port, owner))


def key_problems(server: ServerSettings, release: ReleaseState | None) -> list[str]:
    if release and release["locks_out"] and not server.replace_keys:
        return [
            f"llama_api_key has no key of the running instance {server.name}, so every client would be locked out. "
            "Was a new key generated on another controller? Use the current key, list it beside the new one, "
            "or set llama_replace_keys=true."
        ]
    if release and release["spec"]["keyed"] and not server.api_key and not server.allow_anonymous:
        return [
            f"llama_api_key is empty, and the running instance {server.name} has a key. "
            "To remove the key, set llama_allow_anonymous=true."
        ]
    return []


def plan_release(plan: NodePlan, sized: Sized, node: Node) -> None:
    server, settings, state = sized.server, node.settings, node.state
    found = state["instances"][server.name]
    release, rejected = found["release"], found["rejected"]
    own_workers, worker_orders = workers.workers_for(sized, node)
    spec = make_spec(sized, state["hardware"], settings, own_workers)
    if worker_orders:
        plan.instances.setdefault(server.name, InstancePlan()).worker_orders = worker_orders
    is_same, was_rejected = (
        bool(x and serves_alike(x["spec"], spec) and "environment" not in x["other_secrets"])
        for x in (release, rejected)
    )
    if release and was_rejected and not settings.force:
        plan.problems.append(
            f"The instance {server.name} was rolled back from these settings. Change them, or set llama_force=true. "
            f"What it runs now differs in {', '.join(_changes(release, spec)) or 'nothing else'}."
        )
    if settings.gated and "--path" in server.args:
        plan.problems.append("llama_args holds --path, which a node behind a gateway needs for its health page.")
    reason, is_recovery = _reason_to_switch(plan, sized, spec, node)
    if not reason:
        return
    request = plan.switch()
    wanted = endpoint_of(spec, list(map(key_tag, server.api_key)), node, server.name)._replace(state=server.state)
    plan.instances.setdefault(server.name, InstancePlan()).wanted = wanted
    plan.instances[server.name].is_same = is_same
    order = ReleaseOrder(
        instance=server.name, spec=spec, pin=sized.choices[0].pin, side_pins=sized.side_pins, memory=sized.memory
    )
    plan.work.setdefault("releases", []).append(order)
    if settings.force or (found["probe"] and found["probe"]["sensible"]):
        request.setdefault("sensible", {})[server.name] = not settings.force
    if found["active"] and (server.restart or not found["probe"]):
        request.setdefault("failing", {})[server.name] = found["invocation"]
    if node_files.needs_trial(layout.UNIT_TEMPLATE, state):
        request["unit"] = UNITS[layout.UNIT_TEMPLATE]
    step = f"{'restart' if release else 'start'} the instance {server.name} with {_described(sized)}{reason}"
    plan.steps.append(step)
    ran = {model["alias"]: dict(model["flags"]) for model in models_of(release["spec"])} if release else {}
    plan.steps += [
        f"turn on {speed.spelt(boost.flags)} for {alias}, as {boost.why}"
        for alias, own in sized.boosts.items()
        for boost in own
        if any(ran.get(alias, {}).get(flag) != value for flag, value in boost.flags.items())
    ]
    plan.recoveries += [step] if is_recovery else []
    plan.diff.append(diff(server.name, release["spec"] if release else None, spec))


def _described(sized: Sized) -> str:
    def size(tenant: Tenant) -> str:
        memory = "memory not certain" if tenant.doubts else f"up to {human_size(tenant.footprint.total)}"
        if sized.split:
            parts = sized.split.parts
            memory = ", ".join(
                f"{x.layers} layers in {human_size(x.need)} on {x.seat.node or 'this node'}" for x in parts
            )
        return f"{tenant.server.alias} ({tenant.load.context} tokens, {memory})"

    at_once = sized.tenants[0].at_once
    return ", ".join(map(size, sized.tenants)) + (f", to be loaded {at_once} at a time" if at_once else "")


def plan_state(plan: NodePlan, server: ServerSettings, node: Node) -> None:
    found = node.state["instances"][server.name]
    if server.state == "drained" and not node.settings.gated:
        plan.warnings.append(f"The instance {server.name} is drained, which has no effect without a gateway.")
    if server.state == "stopped" and not found["release"]:
        plan.warnings.append(f"The instance {server.name} is not installed, as its llama_state is stopped.")
    elif server.state != found["state"] or (server.state == "stopped" and (found["active"] or found["enabled"])):
        plan.switch().setdefault("states", {})[server.name] = server.state
        instance = plan.instances.setdefault(server.name, InstancePlan())
        instance.next_state, instance.listed_tags = server.state, list(map(key_tag, server.api_key))
        plan.steps.append(_STATE_STEPS[server.state].format(server.name))


def plan_bystanders(plan: NodePlan, instances: list[str]) -> None:
    """A compile or a load beside an instance can make it run out of memory, so it is checked again too."""
    pending = plan.pending
    running = {name for name, each in plan.instances.items() if each.probe and each.next_state != "stopped"}
    if pending and (bystanders := [x for x in instances if x not in pending and x in running]):
        plan.switch()["bystanders"] = bystanders


def _changes(release: ReleaseState, spec: ServerSpec) -> list[str]:
    settings = {"keys": "llama_api_key", "environment": "llama_env"}
    return differences(release["spec"], spec) + [settings.get(x, f"llama_{x}") for x in release["other_secrets"]]


def _reason_to_switch(plan: NodePlan, sized: Sized, spec: ServerSpec, node: Node) -> tuple[str, bool]:
    """The end of the step's sentence, or nothing, and whether the only reason is that the server is down."""
    state, found = node.state, node.state["instances"][sized.server.name]
    release = found["release"]
    if not release:
        return f" on port {spec['port']}", False
    changes = _changes(release, spec)
    if node_files.needs_trial(layout.UNIT_TEMPLATE, state):
        changes.append("the unit file")
    if node_files.needs_new_agent(release, state["agents"]):
        changes.append("the agent")
    if changes:
        return f", for a change of {', '.join(changes)}", False
    if found["state"] == "stopped" and not found["active"]:
        return ", which was stopped", False
    if found["trouble"]:
        return f", as it does not answer. {found['trouble']['message']}", True
    if release["stale"] or not release["untouched"]:
        return ", as its files have changed", False
    if sized.server.restart:
        return ", as llama_restart asks", False
    if node.settings.verify or not all(choice.is_stored(state) for choice in sized.choices):
        return ", if a file had to be repaired", False
    return ", if it does not answer after the tuning" if "tuning" in plan.work else "", False
