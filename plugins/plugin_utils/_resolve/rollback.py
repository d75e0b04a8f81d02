"""A rollback wishes for what was there before a run. It goes by the nodes, as the settings may be what is wrong."""

from __future__ import annotations

import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from ...module_utils._base.words import sentence
from ...module_utils._contracts.jobs import ReturnOrder
from ...module_utils._contracts.keys import key_tag
from ...module_utils._contracts.spec import returning_spec, with_gating
from ...module_utils._contracts.state import InstanceState, ReleaseSummary
from .._plan.draft import Draft
from .._plan.endpoints import key_tags_of
from .._plan.hosts import Node
from .._settings.scope import scope_of
from .fleet import Fleet
from .runs import change_of, changes_of, newest_runs, remembered
from .wishes import ResolvedNode, Return
from .workers import Duty

_NOTHING_TO_UNDO = (
    "This node has no previous release to return to. A node's first install stays, and so do its keys and TLS. "
    "To remove the node, run uninstall.yml."
)


@dataclass
class _Undoing(Draft):
    returns: list[Return] = field(default_factory=list)
    withdrawn: list[str] = field(default_factory=list)
    staying: list[str] = field(default_factory=list)  # the run has changed them in a way that is never undone


def resolve_rollback(duties: Mapping[str, Duty], fleet: Fleet) -> dict[str, ResolvedNode]:
    last_run, *rivals = newest_runs(changes_of(fleet.nodes.values()))
    keys_in_use = _keys_in_use(fleet)
    chosen = {name: _chosen(name, duty.node, last_run) for name, duty in duties.items()}
    drafts = {name: _undo(duty.node, chosen[name], keys_in_use) for name, duty in duties.items()}
    undone = [
        f"{name}/{instance}"
        for name, draft in drafts.items()
        for instance in [*(returning.name for returning in draft.returns), *draft.withdrawn]
    ]
    is_in_vain = all(len(draft.staying) == len(chosen[name]) for name, draft in drafts.items())
    nodes = {}
    for name, duty in duties.items():
        draft, node = drafts[name], duty.node
        if draft.returns or draft.withdrawn:
            if (fleet.lost_nodes or rivals) and not node.settings.undo:
                draft.problems.append(_unknown_last_run(fleet.lost_nodes, undone))
        elif draft.staying and (is_in_vain or node.settings.undo):
            draft.problems.append(_NOTHING_TO_UNDO)
        elif any(change_of(remembered(node)[instance])["kind"] == "installed" for instance in draft.staying):
            draft.warnings.append("The last run installed this node, and that stays. To remove it, run uninstall.yml.")
        elif is_in_vain and not any(chosen.values()) and not node.settings.undo and not node.state["workers"]:
            draft.problems.append(_NOTHING_TO_UNDO)
        nodes[name] = _resolved(name, duty, draft)
    return {name: replace(node, freed_workers=_freed_workers(node, nodes)) for name, node in nodes.items()}


def _chosen(name: str, node: Node, last_run: str) -> Sequence[str]:
    """The instances that llama_undo names on this node, or else those that the last run has changed."""
    if not node.settings.undo:
        return [instance for instance, found in remembered(node).items() if change_of(found)["run"] == last_run]
    pairs = (entry.rpartition("/") for entry in node.settings.undo)
    return list(dict.fromkeys(instance for host, _slash, instance in pairs if host == name))


def _keys_in_use(fleet: Fleet) -> set[str]:
    tags = set()
    for node in fleet.nodes.values():
        tags.add(key_tag(node.state["server_key"]))
        for server in node.settings.instances:
            tags.update(key_tags_of(server))
        for release in node.releases_in_use.values():
            tags.update(release["key_tags"])
    return tags


def _undo(node: Node, chosen: Sequence[str], keys_in_use: Collection[str]) -> _Undoing:
    draft, known, down = _Undoing(), remembered(node), []
    for name in chosen:
        if name not in known:
            draft.problems.append(f"llama_undo names the instance {name}, which this node does not have.")
            continue
        found, subject = known[name], sentence(node.called(name))
        kind, current, previous = change_of(found)["kind"], found["release"], found["previous"]
        is_undone = found["change"]["is_undone"] if found["change"] else found["rejected"] is not None
        if found["state"] == "stopped" and not is_undone:
            advice = "Change llama_state first" if current else "Put it into the inventory again, and run site.yml"
            draft.warnings.append(f"{subject} is stopped, and is not rolled back. {advice}.")
        elif is_undone:  # a second rollback must not undo the first
            if current and found["trouble"] and found["state"] != "stopped":
                message = found["trouble"]["message"]
                down.append(f"{subject} has nothing to return to, and does not answer. {message}")
        elif kind == "added":
            draft.withdrawn.append(name)
        elif previous and found["previous_engine_is_gone"]:
            draft.problems.append(
                f"{subject} cannot return, as the executable that its previous release ran in place has been replaced. "
                "Put the earlier one back, and run site.yml."
            )
        elif previous:
            _return(draft, name, found, previous, node, keys_in_use)
        else:
            draft.staying.append(name)
    if not draft.returns and not draft.withdrawn:
        draft.problems += down
    return draft


def _return(
    draft: _Undoing, name: str, found: InstanceState, previous: ReleaseSummary, node: Node, keys_in_use: Collection[str]
) -> None:
    like, today = _with_todays_keys(name, found, node)
    spec = (
        returning_spec(today["spec"], previous["spec"]) if today else with_gating(previous["spec"], node.settings.gated)
    )
    keeps_own_keys = today is None or not today["key_tags"]
    if today is None or keeps_own_keys:
        tags, allowed = previous["key_tags"], keys_in_use
    elif like == name:
        tags, allowed = today["key_tags"], today["key_tags"]
    else:
        tags, allowed = today["key_tags"], _shared_keys(str(like), today, previous, node)
    places = [place for place, tag in enumerate(tags) if tag in allowed]
    taken = {tags[place] for place in places}
    is_locked_out = like != name and _admits_no_client(taken, previous, node, keys_in_use)
    if spec["keyed"] and (not taken or is_locked_out):
        draft.problems.append(
            f"The keys that {node.called(name)} had are no longer in use, and a rollback brings no key back. "
            "Put its earlier settings into the inventory, with today's keys, and run site.yml."
        )
        return
    order = ReturnOrder(instance=name, like=like, gated=spec["gated"], keeps_own_keys=keeps_own_keys, key_places=places)
    leaves = found["release"]["spec"] if found["release"] else None
    certificate = (today["certificate"] if today else "") or previous["certificate"]
    draft.returns.append(Return(order, leaves, spec, previous["memory"], [tags[x] for x in places], certificate))


def _admits_no_client(taken: set[str], removed: ReleaseSummary, node: Node, keys_in_use: Collection[str]) -> bool:
    """The node's own key admits only a gateway, which lets in those of the earlier keys that are not revoked."""
    own = {key_tag(node.state["server_key"])}
    earlier = set(removed["key_tags"]) - own
    return taken == own and bool(earlier) and earlier.isdisjoint(keys_in_use)


def _shared_keys(like: str, today: ReleaseSummary, removed: ReleaseSummary, node: Node) -> set[str]:
    """The keys of the instance `like` that were not given to it alone."""
    own = key_tag(node.state["server_key"])
    if shared := {*removed["key_tags"], *node.shared_key_tags} & set(today["key_tags"]) - {own}:
        return {*shared, own}
    # All have been rotated, and this controller's inventory may not have the new ones.
    its_own = [tag for server in node.settings.instances if server.name == like for tag in key_tags_of(server)]
    return set(today["key_tags"]) - set(its_own)


def _with_todays_keys(name: str, found: InstanceState, node: Node) -> tuple[str | None, ReleaseSummary | None]:
    """The instance itself, or for a removed one another that had its keys. A stopped one may hold revoked keys."""
    if found["release"]:
        return name, found["release"]
    running = node.releases_in_use
    return next(((like, running[like]) for like in change_of(found)["keys_like"] if like in running), (None, None))


def _unknown_last_run(lost: Sequence[str], undone: Sequence[str]) -> str:
    option = f"-e {shlex.quote('llama_undo=' + ','.join(undone))}"
    if lost:
        return (
            f"{', '.join(lost)} could not be read, so it is not known which run was the last, or all that it changed. "
            f"To undo the last run of the other nodes, add: {option}"
        )
    return (
        "The last runs changed different nodes, and a clock has been set back since, so their order is not known. "
        f"Name the servers that are to go back, as in: {option}"
    )


def _resolved(name: str, duty: Duty, draft: _Undoing) -> ResolvedNode:
    state = duty.node.state
    coming_back = {own.name: state["removed"][own.name] for own in draft.returns if own.leaves is None}
    state = {**state, "instances": {**state["instances"], **coming_back}}
    return ResolvedNode(
        name,
        replace(duty.node, state=state, scope=scope_of([])),  # no role has a part in it
        returns=draft.returns,
        withdrawn=draft.withdrawn,
        is_asked_to_lend=duty.is_asked_to_lend,
        problems=draft.problems,
        warnings=draft.warnings,
    )


def _freed_workers(resolved: ResolvedNode, nodes: Mapping[str, ResolvedNode]) -> list[str]:
    freed = []
    for name, worker in resolved.node.state["workers"].items():
        head = worker["spec"]["head"] if worker["spec"] else None
        if not head or head["node"] not in nodes:
            continue
        if head["instance"] in nodes[head["node"]].withdrawn:
            freed.append(name)
        for returning in nodes[head["node"]].returns:
            uses_this_node = any(used["node"] == resolved.name for used in returning.spec["workers"])
            if returning.name == head["instance"] and not uses_this_node:
                freed.append(name)
    return freed
