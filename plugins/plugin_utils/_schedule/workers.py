"""When a worker starts, and when it ends."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

from ...module_utils._base import layout
from ...module_utils._contracts.jobs import SwitchRequest
from ...module_utils._contracts.spec import Head, Worker
from .._admit.setup import plan_agent
from .._admit.workers import Loan
from .._plan import node_files
from .._plan.draft import Draft
from .._plan.hosts import Node
from .._plan.outcome import ByHost, Progress
from .._plan.result import InstancePlan, NodePlan, WorkerStatus
from .._plan.work import WorkerStart
from .._settings.role_data import UNITS


def statuses_of(node: Node, start: WorkerStart | None) -> dict[str, WorkerStatus]:
    """With the worker that is to start."""
    statuses = {
        name: WorkerStatus(found["spec"]["head"] if found["spec"] else None, found["runs"], not found["trouble"])
        for name, found in node.state["workers"].items()
    }
    if start:
        name = start["worker"]["instance"]
        statuses[name] = statuses.get(name, WorkerStatus(None, False, False))._replace(head=start["head"])
    return statuses


def of_removed(node: Node) -> dict[str, Sequence[Worker]]:
    removed = node.state["removed"].items()
    return {
        name: found["previous"]["spec"]["workers"]
        for name, found in removed
        if found["previous"] and not found["rejected"]
    }


def plan_start(draft: Draft, loan: Loan, node: Node, hosts: Sequence[str]) -> None:
    """`hosts` could try the worker's port."""
    worker, name = loan.worker, loan.worker["instance"]
    found = node.state["workers"].get(name)
    is_well = bool(found and found["runs"] and found["enabled"] and not found["trouble"])
    if is_well and not loan.head_switches:
        return
    spec = loan.order["spec"] if loan.order else found and found["spec"]
    if not spec or spec["kind"] != "worker":
        return
    witness = next((host for host in hosts if host not in (loan.head, worker["node"])), "")
    start = WorkerStart(request=None, worker=worker, head=spec["head"], witness=witness)
    draft.work["start_worker"] = start
    if is_well:
        return
    release = found["release"] if found else ""
    request = SwitchRequest(releases={name: release}, states={name: "serving"}, enable=[name], is_partial=True)
    start["request"] = request
    if node_files.needs_trial(layout.UNIT_TEMPLATE, node.state):
        request["unit"] = UNITS[layout.UNIT_TEMPLATE]
    if loan.order:
        draft.work["releases"] = [*draft.work.get("releases", []), loan.order]
    elif "agent" not in draft.work:
        plan_agent(draft, node)
    head = f"{loan.head} ({spec['head']['address']})"
    step = f"start a worker on {worker['address']}:{worker['port']}, which only {head} may use"
    if found and found["runs"] and found["trouble"]:
        step += f", as it is down. {found['trouble']['message']}"
        draft.recoveries.append(step)
    draft.steps.append(step)


def ending_steps(name: str, plans: Mapping[str, NodePlan]) -> Iterator[str]:
    """If the whole plan is carried out."""
    involved = [name, *(worker.head["node"] for worker in plans[name].workers.values() if worker.head)]
    request = ending_request(name, plans, {host: _all_done(plans[host]) for host in involved if host in plans})
    if request and "states" in request:
        yield "stop the old worker once its head has left it, and keep it for a rollback"
    if request and "remove" in request:
        yield "remove the workers that no release of their head needs"


def ending_request(name: str, plans: ByHost[NodePlan], progress: ByHost[Progress]) -> SwitchRequest | None:
    """What ends on this node once its heads have switched, or have failed to."""
    plan = plans[name]
    if plan.problems or not progress[name].staged:
        return None
    started = plan.work["start_worker"]["worker"]["instance"] if "start_worker" in plan.work else None
    stop, remove = [], []
    for instance, worker in plan.workers.items():
        if worker.head is None:
            remove.append(instance)
        elif worker.head["node"] in plans and not progress[worker.head["node"]].uncertain:
            fate = _fate(instance, worker.head, plans[worker.head["node"]], progress[worker.head["node"]])
            if fate == "kept" and (worker.runs or instance == started):
                stop.append(instance)
            elif fate == "unused":
                remove.append(instance)
    request = SwitchRequest(releases={}, is_partial=True)
    if stop:
        request["states"] = dict.fromkeys(stop, "stopped")
    if remove and (progress[name].switched or "switch" not in plan.work):  # or its staged releases would be pruned
        request.update({"remove": remove, "is_partial": False})
    return request if stop or "remove" in request else None


def _all_done(plan: NodePlan) -> Progress:
    replaced = [name for name in plan.pending if not plan.instances[name].is_same]
    replaced += [name for name, instance in plan.instances.items() if instance.leaving]
    return Progress(staged=True, switched=not plan.problems, replaced=replaced)


def _fate(worker: str, head: Head, plan: NodePlan, progress: Progress) -> Literal["in use", "kept", "unused"]:
    instance = plan.instances.get(head["instance"], InstancePlan())
    running = _names(instance.running.workers if instance.running else ())
    wanted = _names(instance.wanted.workers if instance.wanted else ())
    is_rollback = "previous" in plan.work
    earlier = _names(instance.earlier_workers)
    if is_rollback or not progress.replaced:  # the node's next change takes a removed instance away for good
        earlier |= _names(plan.workers_of_removed.get(head["instance"], ()))
    if not progress.switched or not (instance.wanted or instance.leaving):
        # After a failed change, the new worker keeps its engine for the next try.
        in_use, kept = running, {worker} if plan.problems else earlier | wanted
    elif instance.leaving:
        in_use, kept = set(), set() if is_rollback else running
    else:
        in_use, kept = wanted, running if head["instance"] in progress.replaced else earlier
    if worker in in_use:
        return "in use"
    return "kept" if worker in kept else "unused"


def _names(workers: Sequence[Worker]) -> set[str]:
    return {worker["instance"] for worker in workers}
