"""What a rollback changes on a node."""

from __future__ import annotations

from ...module_utils._contracts.spec import ServerSpec, models_of
from .._plan.endpoints import service_of
from .._plan.hosts import Node
from .._plan.spec import diff, differences
from .._resolve.wishes import ResolvedNode, Return
from .switch import SwitchDraft, plan_removal, plan_restarts


def plan_returns(draft: SwitchDraft, resolved: ResolvedNode) -> None:
    for returning in resolved.returns:
        _plan_return(draft, returning, resolved.node)
    for name in resolved.withdrawn:
        plan_removal(draft, name, resolved.node, ", which the run has added")
    draft.work["previous"] = [returning.order for returning in resolved.returns]
    names = [returning.name for returning in resolved.returns]
    draft.switch().update({"rolling_back": True, "sensible": dict.fromkeys(names, False)})
    plan_restarts(draft, list(draft.instances), resolved.node)


def _plan_return(draft: SwitchDraft, returning: Return, node: Node) -> None:
    name, spec = returning.name, returning.spec
    wanted = service_of(spec, returning.key_tags, returning.certificate, node, name)
    draft.change(name, wanted=wanted)
    draft.diff.append(diff(node.called(name), returning.leaves, spec))
    aliases = ", ".join(wanted.aliases)
    if returning.leaves is None:
        draft.switch().setdefault("enable", []).append(name)
        draft.steps.append(f"bring back {node.called(name)}, with {aliases} on port {spec['port']}")
    elif _weights(spec) != _weights(returning.leaves):
        draft.steps.append(f"return {node.called(name)} to {_weights(spec)}, from {_weights(returning.leaves)}")
    else:
        changes = ", ".join(differences(returning.leaves, spec) or ["llama_env"])
        draft.steps.append(f"return {node.called(name)} to {aliases}, undoing the change of {changes}")


def _weights(spec: ServerSpec) -> str:
    return ", ".join(model["files"][0]["name"] for model in models_of(spec))
