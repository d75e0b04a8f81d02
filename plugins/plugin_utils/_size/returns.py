"""A previous release has its size already, and must fit beside what its node runs today."""

from __future__ import annotations

from ...module_utils._base.sizes import human_size
from ...module_utils._contracts.spec import PlannedMemory
from .._memory.sizing import room_of
from .._plan.draft import Draft
from .._resolve.wishes import ResolvedNode
from .memory import lent_memory


def check_returns(draft: Draft, resolved: ResolvedNode) -> None:
    if not resolved.returns:
        return
    node = resolved.node
    _check_ports(draft, resolved)
    now, then = instance_memory(resolved, after_returns=False), instance_memory(resolved, after_returns=True)
    room = room_of(node.state["hardware"]).without(lent_memory(resolved))
    # A rollback may be the way out of a node that is too full, so one that lacks no more than today is let through.
    lacking = room.without(list(then.values())).lacking
    if lacking > room.without(list(now.values())).lacking:
        figures = ", ".join(f"{name} {human_size(memory['main'] + memory['gpu'])}" for name, memory in then.items())
        draft.refuse_or_warn(
            node.settings.memory_check,
            f"The rollback does not fit in memory. The instances would need {human_size(lacking)} more than this node "
            f"can provide: {figures}. Stop the others first with llama_state=stopped, or run site.yml with the earlier "
            "inventory. To skip this check, set llama_memory_check=false.",
        )


def instance_memory(resolved: ResolvedNode, after_returns: bool) -> dict[str, PlannedMemory]:
    """Of the instances that are meant to run."""
    memory = {name: release["memory"] for name, release in resolved.node.releases_in_use.items()}
    if after_returns:
        memory = {name: own for name, own in memory.items() if name not in resolved.withdrawn}
        memory.update({returning.name: returning.memory for returning in resolved.returns})
    return memory


def _check_ports(draft: Draft, resolved: ResolvedNode) -> None:
    in_use = resolved.node.releases_in_use
    holders = {release["spec"]["port"]: name for name, release in in_use.items() if name not in resolved.withdrawn}
    for returning in resolved.returns:
        port = returning.spec["port"]
        holder = holders.get(port, returning.name)
        if holder == returning.name:
            continue
        if any(other.name == holder and other.spec["port"] != port for other in resolved.returns):
            advice = f"Roll that one back first, with llama_undo={resolved.name}/{holder}."
        else:
            advice = "Stop that one first with llama_state=stopped, or run site.yml with the earlier inventory."
        draft.problems.append(
            f"The instance {returning.name} would return to port {port}, which the instance {holder} holds. {advice}"
        )
