"""A head and its workers change as one unit."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from ...module_utils._base.sizes import human_size
from ...module_utils._contracts.jobs import ReleaseOrder
from ...module_utils._contracts.spec import PlannedMemory, Worker
from ...module_utils._contracts.state import full_disk
from .._memory.sizing import room_of
from .._plan.endpoints import Service
from .._size.returns import instance_memory
from .._size.workers import is_refused
from .admission import Admission, Refusals
from .availability import ANY_KEY
from .change import Change


class Loan(NamedTuple):
    """A head's use of one worker, once the head has changed."""

    head: str
    worker: Worker
    order: ReleaseOrder | None  # unless the head rolls back, or stays as it is
    head_switches: bool


def loans_of(admission: Admission) -> Iterator[Loan]:
    """Those of the heads that go on."""
    for head, change in admission.admitted.items():
        for name, instance in change.instances.items():
            for worker in instance.future_workers:
                yield Loan(head, worker, change.worker_order(name, worker["node"]), bool(instance.wanted))


def former_heads(change: Change) -> set[str]:
    """The heads that use this node's memory now, and are to leave it."""
    resolved, heads = change.resolved, set()
    for name, worker in change.node.state["workers"].items():
        if worker["spec"] and worker["runs"]:
            head = worker["spec"]["head"]["node"]
            if name in resolved.freed_workers or (resolved.worker and resolved.worker.head != head):
                heads.add(head)
    return heads


def lacking_beside_its_servers(change: Change, loan: Loan) -> int:
    """The bytes that a worker's node lacks to lend while its own servers are still as they were."""
    return _lacking(change, loan, after_returns=False)


def refuse_without_workers(admission: Admission) -> Refusals:
    refusals: Refusals = defaultdict(list)
    for loan in loans_of(admission):
        if loan.head_switches:
            refusals[loan.head] += _unusable(loan, admission)
    return refusals


def refuse_while_lending(admission: Admission) -> Refusals:
    """Memory that a head goes on using is not free for the node's own servers, or for another head."""
    refusals = defaultdict(list)
    for name, change in admission.admitted.items():
        if "switch" not in change.switch.work and not change.resolved.worker:
            continue
        for head in sorted(former_heads(change) & admission.changes.keys()):
            instances = admission.changes[head].instances.values()
            if head not in admission.admitted:
                if any(_uses(instance.running, name) for instance in instances):
                    refusals[name].append(f"It still lends its memory to {head}, which is refused. Fix that first.")
            elif any(
                _uses(instance.upcoming or instance.running, name) for instance in instances if not instance.leaving
            ):
                refusals[name].append(
                    f"It still lends its memory to an instance of {head} that has left the inventory. "
                    f"Set llama_remove_instances=true for {head}."
                )
    return refusals


def makes_way_for_a_worker(change: Change) -> bool:
    """Whether the node removes a server because it is to lend from now on."""
    lends_already = any(worker["runs"] for worker in change.node.state["workers"].values())
    removes_a_server = any(instance.serving and instance.leaving for instance in change.instances.values())
    return change.resolved.is_asked_to_lend and removes_a_server and not lends_already


def refuse_to_make_way_in_vain(admission: Admission) -> Refusals:
    awaited = {loan.worker["node"] for loan in loans_of(admission) if loan.head_switches}
    message = (
        "This node would remove its server to become a worker, but its head is refused, stopped or not in this run. "
        "Deploy the two together."
    )
    return {
        name: [message]
        for name, change in admission.admitted.items()
        if name not in awaited and makes_way_for_a_worker(change)
    }


def refuse_to_stop_for_a_trial(admission: Admission) -> Refusals:
    """If the head's trial failed, nobody would serve the model that the worker has given up for it."""
    refusals: Refusals = defaultdict(list)
    for loan in loans_of(admission):
        name = loan.worker["node"]
        if not loan.head_switches or name not in admission.admitted:
            continue
        change = admission.admitted[name]
        lacking = lacking_beside_its_servers(change, loan)
        allowed = change.node.settings.allow_downtime or admission.admitted[loan.head].node.settings.allow_downtime
        if lacking and not allowed:
            refusals[name] += [
                f"This is the last node of {model}, which is to move to {loan.head}. This node lacks "
                f"{human_size(lacking)} to go on serving it while {loan.head} is tried, so a failed trial would leave "
                "no server. Give the model to a third node meanwhile, or set llama_allow_downtime=true."
                for model in _moving_to_head(name, loan.head, admission)
            ]
    return refusals


def _moving_to_head(name: str, head: str, admission: Admission) -> list[str]:
    availability, models = admission.availability, []
    for replica in availability.now.on(name):
        for client in availability.clients_of(replica):
            later = {other.node for other in availability.after.who_can_serve(client)}
            serves_already = any(other.node == head for other in availability.now.who_can_serve(client))
            if client.key == ANY_KEY and later == {head} and not serves_already:
                models.append(client.model)
    return list(dict.fromkeys(models))


def _unusable(loan: Loan, admission: Admission) -> Iterator[str]:
    name = loan.worker["node"]
    if name not in admission.changes:
        yield f"This change needs the worker {name}, which is not in the run."
        return
    if name not in admission.admitted:
        yield is_refused(name)
        return
    change = admission.admitted[name]
    is_there = loan.worker["instance"] in change.node.state["workers"]
    if not loan.order and not is_there:
        yield f"{name} no longer has the worker of the previous release. Run site.yml with the earlier settings."
    elif not loan.order and _lacking(change, loan, after_returns=True):
        yield f"{name} has no memory left for its worker. Stop its own servers first, with llama_state=stopped."
    elif not is_there:
        yield from (f"On its worker {name}: {full_disk(disk)}" for disk in change.node.state["full_disks"])


def _lacking(change: Change, loan: Loan, after_returns: bool) -> int:
    own = list(instance_memory(change.resolved, after_returns).values())
    if not own or not change.node.settings.memory_check:
        return 0
    return room_of(change.node.state["hardware"]).without([*own, _memory_of(loan, change)]).lacking


def _memory_of(loan: Loan, change: Change) -> PlannedMemory:
    return loan.order["memory"] if loan.order else change.node.state["workers"][loan.worker["instance"]]["memory"]


def _uses(service: Service | None, node: str) -> bool:
    if service is None or service.state == "stopped":
        return False
    return any(worker["node"] == node for worker in service.workers)
