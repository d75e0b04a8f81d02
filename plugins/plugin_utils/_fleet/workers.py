"""Heads and their workers, seen together: who lends to whom, and when a worker starts and ends."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import cast

from ...module_utils._base import layout
from ...module_utils._base.sizes import human_size
from ...module_utils._contracts.jobs import SwitchRequest
from ...module_utils._contracts.spec import Head, Worker, WorkerSpec
from .._memory.sizing import Room, room_of
from .._plan import node_files, staging
from .._plan.outcome import Progress
from .._plan.result import InstancePlan, Lender, LendWork, Lent, Node, NodePlan
from .._settings.role_data import UNITS
from .._settings.typed import Mistake, ServerSettings

# A worker takes these from its settings. It may inherit a model, and needs no key.
_OF_A_WORKER = re.compile(r"llama_(?!model|mmproj|profile|api_key|tls_|args|ctx_size|workers)")


def with_workers(nodes: Mapping[str, Node], lending_outside: Collection[str] = ()) -> dict[str, Node]:
    """Each worker gets an instance that stands for its engine. `lending_outside` have heads that were not read."""
    heads: dict[str, list[tuple[str, ServerSettings]]] = defaultdict(list)
    for name, node in nodes.items():
        for server in node.settings.instances:
            for worker in server.workers:
                heads[worker].append((name, server))
    result = dict(nodes)
    for name in {head for own in heads.values() for head, _server in own}:
        result[name] = replace(nodes[name], name=name)
    for name in (each for each in nodes if each in heads or each in lending_outside):
        result[name] = _as_worker(replace(nodes[name], name=name), heads.get(name, []))
    return result


def without_loans(node: Node, nodes: Mapping[str, Node]) -> Node:
    """A node that no head of the run asks for has its memory back, once that head has switched."""

    def ends(head: Head | None) -> bool:
        if head is None or head["node"] not in nodes:
            return node.settings.remove_instances
        settings = nodes[head["node"]].settings
        return settings.remove_instances or any(server.name == head["instance"] for server in settings.instances)

    if any(server.is_worker for server in node.settings.instances):
        return node
    found = node.state["workers"]
    ended = {name: x.copy() for name, x in found.items() if ends(x["spec"] and x["spec"]["head"])}
    for worker in ended.values():
        worker["memory"] = {"main": 0, "gpu": 0}
    return replace(node, state={**node.state, "workers": {**found, **ended}}) if ended else node


def waits_for(name: str, plans: Mapping[str, NodePlan]) -> set[str]:
    """A head switches after its workers, which may have to make room, and a former worker after its head."""
    own = {x["node"] for each in plans[name].instances.values() if each.wanted for x in each.wanted.workers}
    return own | _former_heads(name, plans)


def _former_heads(name: str, plans: Mapping[str, NodePlan]) -> set[str]:
    plan = plans[name]
    heads = {lent.head["node"] for lent in plan.lent.values() if lent.head and lent.runs}
    return set() if plan.lender or "lend" in plan.work else heads & plans.keys()


def _as_worker(node: Node, heads: Sequence[tuple[str, ServerSettings]]) -> Node:
    settings, found = node.settings, node.state["instances"]
    if not settings.instances or any(server.is_worker for server in settings.instances):
        return node
    own, serves = settings.instances[0], settings.names_instances
    mistakes = [each for each in node.mistakes if serves or _OF_A_WORKER.match(each.setting)]
    mistakes += [Mistake("llama_workers", problem) for problem in _problems(node, heads)]
    servers = list(settings.instances) if serves else []
    instances = {name: each for name, each in found.items() if serves or each["release"]}
    if heads:
        version = own.version if own.names_version else heads[0][1].version
        worker = replace(own, name=layout.WORKER_PREFIX, version=version, names_version=True, state="serving")
        servers.append(
            replace(worker, model=None, models=[], assets=[], api_key=[], key_names={}, tls_cert="", tls_key="")
        )
        instances[worker.name] = {**found[own.name], "release": None, "probe": None, "active": False, "enabled": False}
    settings = replace(settings, instances=[replace(server, workers=[]) for server in servers])
    return replace(node, settings=settings, state={**node.state, "instances": instances}, mistakes=mistakes)


def _problems(node: Node, heads: Sequence[tuple[str, ServerSettings]]) -> Iterator[str]:
    if len(heads) > 1:
        named = " and ".join(f"{name}/{server.name}" for name, server in heads)
        yield f"This node is in the llama_workers of {named}, and can lend to only one. Set llama_workers on one head."
    elif heads and any(server.workers for server in node.settings.instances):
        yield f"This node is a worker of {heads[0][0]}, and has llama_workers too. Set llama_workers only on the head."
    rests = not node.settings.names_instances and node.settings.instances[0].state != "serving"
    if heads and rests and heads[0][1].state == "serving":
        yield f"This node is a worker of {heads[0][0]}, which cannot serve without it. Set llama_state on the head."
    if heads and node.settings.instances[0].runtime != "native":
        yield f"This node is a worker of {heads[0][0]}, and a worker cannot run in Docker. Set llama_runtime=native."


def with_lenders(node: Node, plans: Mapping[str, NodePlan]) -> Node:
    def lender(name: str) -> Lender | str:
        if name not in plans:
            return (
                f"Its worker {name} was not read. A head is planned with all of its workers: "
                "each must be reachable, in the group llama_nodes or jetsons, and within --limit."
            )
        return (
            None if plans[name].problems else plans[name].lender
        ) or f"Its worker {name} is refused. Fix that first."

    return replace(node, lenders={name: lender(name) for server in node.settings.instances for name in server.workers})


def suggest_workers(nodes: Mapping[str, Node], plans: Mapping[str, NodePlan]) -> None:
    native = [x for x, node in nodes.items() if all(each.runtime == "native" for each in node.settings.instances)]
    free = [name for name in native if not nodes[name].name]
    for name in (name for name in free if plans[name].shortfall):
        rooms = {other: _room_to_lend(nodes[other]) for other in free if other != name}
        offers = {x: room.main if room.spills or not room.cards else room.gpu for x, room in rooms.items()}
        helpers: list[str] = []
        missing = plans[name].shortfall
        for other in sorted(offers, key=lambda each: -offers[each]):
            if missing > 0:
                helpers, missing = [*helpers, other], missing - offers[other] * 7 // 8  # a worker has buffers too
        if missing <= 0:
            plans[name].problems.append(
                f"Or split the model: it lacks {human_size(plans[name].shortfall)}, which other nodes can lend. "
                f"Set llama_workers={','.join(helpers)} on this node."
            )


def _room_to_lend(node: Node) -> Room:
    kept = [x["release"] for x in node.state["instances"].values() if node.settings.names_instances]
    return room_of(node.state["hardware"]).without([release["memory"] for release in kept if release])


def plan_workers(nodes: Mapping[str, Node], plans: Mapping[str, NodePlan], others: Sequence[str]) -> None:
    """Add to each worker's plan what its head needs. `others` are the hosts that could try a worker's port."""
    for name, node in nodes.items():
        plans[name].lent = {
            instance: Lent(each["spec"] and each["spec"]["head"], each["runs"], not each["trouble"])
            for instance, each in node.state["workers"].items()
        }
    heads = [(name, each) for name, plan in plans.items() for each in plan.instances.values() if _workers_of(each)]
    for name, instance in heads:
        plans[name].problems += [] if plans[name].problems else _missing(instance, nodes, plans)
        for worker in [] if plans[name].problems else _workers_of(instance):
            if worker["node"] in nodes:
                witness = next((each for each in others if each not in (name, worker["node"])), "")
                _plan_worker(plans[worker["node"]], nodes[worker["node"]], worker, instance, witness)
    for name in (name for name in nodes if "switch" in plans[name].work and not plans[name].problems):
        refused = [head for head in _former_heads(name, plans) if plans[head].problems and _uses(plans[head], name)]
        plans[name].problems += [
            f"It still lends its memory to {x}, which is refused. Fix that first." for x in refused
        ]
    intended = {
        name: Progress(
            staged=True, switched=not plan.problems, replaced=[x for x in plan.pending if not plan.instances[x].is_same]
        )
        for name, plan in plans.items()
    }
    for name in (name for name in nodes if plans[name].lent):
        _plan_endings(plans[name], nodes[name], retirement(name, plans, intended), plans)


def _workers_of(instance: InstancePlan) -> Sequence[Worker]:
    endpoint = None if instance.leaving else instance.wanted or instance.running
    return endpoint.workers if endpoint else ()


def _uses(head: NodePlan, node: str) -> bool:
    return any(x["node"] == node for each in head.instances.values() if each.running for x in each.running.workers)


def _missing(instance: InstancePlan, nodes: Mapping[str, Node], plans: Mapping[str, NodePlan]) -> Iterator[str]:
    for worker in instance.wanted.workers if instance.wanted else ():
        name = worker["node"]
        if name not in nodes or plans[name].problems:
            yield f"This change needs the worker {name}, which is {'refused' if name in nodes else 'not in the run'}."
        elif name not in instance.worker_orders and worker["instance"] not in plans[name].lent:
            yield f"{name} no longer has the worker of the previous release. Run site.yml with the earlier settings."
        elif name not in instance.worker_orders and not _fits_again(worker, nodes[name], plans[name]):
            yield f"{name} has no memory left for its worker. Stop its own servers first, with llama_state=stopped."


def _fits_again(worker: Worker, node: Node, plan: NodePlan) -> bool:
    """Beside what its node runs after the rollback."""
    returning = {name for name, each in plan.instances.items() if each.wanted}
    own = [
        x["previous"] if name in returning else x["release"]
        for name, x in node.state["instances"].items()
        if x["enabled"]
    ]
    taken = [node.state["workers"][worker["instance"]]["memory"], *(release["memory"] for release in own if release)]
    left = room_of(node.state["hardware"]).without(taken)
    return len(taken) == 1 or not node.settings.memory_check or (left.spare_main >= 0 and left.gpu >= 0)


def _plan_worker(plan: NodePlan, node: Node, worker: Worker, head: InstancePlan, witness: str) -> None:
    name, state = worker["instance"], node.state
    found, order = state["workers"].get(name), head.worker_orders.get(worker["node"])
    spec = (found and found["spec"]) or (order and cast(WorkerSpec, order["spec"]))
    is_well = bool(found and found["runs"] and found["enabled"] and not found["trouble"])
    if not spec or (is_well and not head.wanted) or not (order or head.wanted):
        return
    request = SwitchRequest(
        releases={name: found["release"] if found else ""}, states={name: "serving"}, is_partial=True
    )
    plan.work["lend"] = LendWork(
        request=None if is_well else request, worker=worker, head=spec["head"], witness=witness
    )
    plan.lent.setdefault(name, Lent(spec["head"], False, False))
    plan.lent[name] = plan.lent[name]._replace(head=spec["head"])
    if is_well:
        return
    if order:
        plan.work.setdefault("releases", []).append(order)
        if node_files.needs_trial(layout.UNIT_TEMPLATE, state):
            request["unit"] = UNITS[layout.UNIT_TEMPLATE]
    elif "agent" not in plan.work and (agent := node_files.agent_work(state["agents"])):
        plan.work["agent"] = agent
        plan.steps.append(staging.INSTALL_AGENT)
    plan.work.setdefault("units", {"files": [], "enable": []})["enable"].append(layout.Instance(name).unit)
    step = f"start a worker on {worker['address']}:{worker['port']}, which only {_named(spec['head'])} may use"
    if found and found["runs"] and found["trouble"]:
        step += f", as it is down. {found['trouble']['message']}"
        plan.recoveries.append(step)
    plan.steps.append(step)


def _plan_endings(plan: NodePlan, node: Node, request: SwitchRequest | None, plans: Mapping[str, NodePlan]) -> None:
    if request and "states" in request:
        plan.steps.append("stop the old worker once its head has left it, and keep it for a rollback")
    if request and "remove" in request:
        plan.steps.append("remove the workers that no release of their head needs")
    strays = {name: x.head for name, x in plan.lent.items() if x.head and x.head["node"] not in plans}
    if strays and not node.name and "service" in node.scope.roles:
        if node.settings.remove_instances:
            plan.switch().setdefault("remove", []).extend(strays)
            plan.steps.append("remove the workers, which no node asks for")
        else:
            plan.warnings.append(
                f"No node has this one in its llama_workers, but it still has a worker for "
                f"{next(iter(strays.values()))['node']}. To remove that, set llama_remove_instances=true."
            )


def retirement(name: str, plans: Mapping[str, NodePlan], progress: Mapping[str, Progress]) -> SwitchRequest | None:
    """What ends on this node once its heads have switched, or have failed to."""
    plan, own = plans[name], progress[name]
    started = plan.work["lend"]["worker"]["instance"] if "lend" in plan.work else None
    stop, remove = [], []
    for instance, lent in plan.lent.items():
        if lent.head is None:
            remove.append(instance)
        elif lent.head["node"] in plans and not progress[lent.head["node"]].uncertain:
            fate = _fate(instance, lent.head, plans[lent.head["node"]], progress[lent.head["node"]])
            stop += [instance] if fate == "kept" and (lent.runs or instance == started) else []
            remove += [instance] if fate == "unused" else []
    request = SwitchRequest(releases={})
    if stop:
        request["states"] = dict.fromkeys(stop, "stopped")
    if remove and (own.switched or "switch" not in plan.work):
        request["remove"] = remove
    request["is_partial"] = "remove" not in request
    return request if (stop or "remove" in request) and not plan.problems and own.staged else None


def _fate(worker: str, head: Head, plan: NodePlan, progress: Progress) -> str:
    instance = plan.instances.get(head["instance"], InstancePlan())
    before, wanted, earlier = (
        {each["instance"] for each in workers}
        for workers in (
            *(x.workers if x else () for x in (instance.running, instance.wanted)),
            instance.earlier_workers,
        )
    )
    if not progress.switched or not (instance.wanted or instance.leaving):
        # After a failed change, the new worker keeps its engine for the next try.
        return "in use" if worker in before else "kept" if worker in earlier | wanted or plan.problems else "unused"
    earlier = set() if instance.leaving else before if head["instance"] in progress.replaced else earlier
    return "in use" if worker in wanted else "kept" if worker in earlier else "unused"


def why_not_ready(head: str, plans: Mapping[str, NodePlan], progress: Mapping[str, Progress]) -> str | None:
    """Why a head must not switch after all."""
    for name, instance in plans[head].instances.items():
        for worker in instance.wanted.workers if instance.wanted else ():
            own = progress[worker["node"]]
            if not own.lent:
                return f"Its worker {worker['node']} is not ready, for the reason above. Fix that node first."
            ours, theirs = progress[head].builds.get(name), own.builds.get(worker["instance"])
            if ours and theirs and _commit(ours) != _commit(theirs):
                return (
                    f"Its llama.cpp is {ours}, and that of its worker {worker['node']} is {theirs}. They must be the "
                    "same commit. Give them the same llama_version, and run lock.yml if that names a branch."
                )
    return None


def _commit(version: str) -> str:
    """Builds of one commit differ in their numbers, and in how much of the commit they show."""
    found = re.search(r"[( ]([0-9a-f]{7})[0-9a-f]*\)", version)
    return found[1] if found else version


def _named(head: Head) -> str:
    return f"{head['node']} ({head['address']})"
