"""A rollback wishes for the previous releases. It goes by what the nodes hold, as the settings may be what is wrong."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ...module_utils._contracts.spec import returning_spec
from .._plan.draft import Draft
from .._plan.hosts import Node
from .._plan.result import running_instances
from .._settings.scope import scope_of
from .wishes import ResolvedNode, Return
from .workers import Duty


def resolve_rollback(duties: Mapping[str, Duty]) -> dict[str, ResolvedNode]:
    nodes = {name: _resolve_node(name, duty) for name, duty in duties.items()}
    return {name: replace(node, freed_workers=_freed_workers(node, nodes)) for name, node in nodes.items()}


def _resolve_node(name: str, duty: Duty) -> ResolvedNode:
    node, draft = replace(duty.node, scope=scope_of([])), Draft()  # no role has a part in it
    chosen = _chosen(name, node)
    if node.settings.undo:
        for unknown in sorted(set(chosen) - set(running_instances(node))):
            draft.problems.append(f"llama_undo names the instance {unknown}, which this node does not have.")
    returns, down = [], []
    has_no_need = bool(node.state["workers"])
    for instance in chosen:
        found = node.state["instances"].get(instance)
        if found is None:
            continue
        current, previous = found["release"], found["previous"]
        if found["rejected"] or found["state"] == "stopped":
            has_no_need = True
        if found["state"] == "stopped":
            draft.warnings.append(
                f"The instance {instance} is stopped, and is not rolled back. Change llama_state first."
            )
        elif current and previous and not found["rejected"]:  # a second rollback must not undo the first
            spec = returning_spec(current["spec"], previous["spec"])
            key_tags = current["key_tags"] or previous["key_tags"]
            returns.append(Return(instance, current["spec"], spec, previous["memory"], key_tags))
        elif current and found["trouble"]:
            down.append(
                f"The instance {instance} has nothing to return to, and does not answer. {found['trouble']['message']}"
            )
    is_addressed = bool(chosen) or not node.settings.undo
    if is_addressed and not returns and not draft.problems:
        draft.problems += down
        if not down and not has_no_need:
            draft.problems.append("This node has no previous release to return to.")
    return ResolvedNode(
        name,
        node,
        returns=returns,
        is_asked_to_lend=duty.is_asked_to_lend,
        problems=draft.problems,
        warnings=draft.warnings,
    )


def _chosen(name: str, node: Node) -> Sequence[str]:
    """The instances that llama_undo names on this node, or else all."""
    if not node.settings.undo:
        return list(node.state["instances"])
    pairs = (entry.rpartition("/") for entry in node.settings.undo)
    return list(dict.fromkeys(instance for host, _slash, instance in pairs if host == name))


def _freed_workers(resolved: ResolvedNode, nodes: Mapping[str, ResolvedNode]) -> list[str]:
    freed = []
    for name, worker in resolved.node.state["workers"].items():
        head = worker["spec"]["head"] if worker["spec"] else None
        if not head or head["node"] not in nodes:
            continue
        for returning in nodes[head["node"]].returns:
            uses_this_node = any(used["node"] == resolved.name for used in returning.spec["workers"])
            if returning.name == head["instance"] and not uses_this_node:
                freed.append(name)
    return freed
