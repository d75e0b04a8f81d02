"""What is promised of a rollback, and of a release that keeps crashing."""

from simulation.history import EXTERNAL
from simulation.record import require

PROBATION_MINUTES = {None: 30, "0": 0, "2h": 120}  # by llama_probation


def _releases(view, node):
    """What runs, apart from what no rollback undoes."""
    return {name: server._replace(keys=None, is_ready=None) for name, server in view.servers[node].items()}


def _changed_nodes(record):
    first, last = record.views[0], record.views[-1]
    return [node for node in last.servers if node != EXTERNAL and _releases(first, node) != _releases(last, node)]


def _only_changes_keys(record):
    return all(settings.keys() == {"api_key"} for _host, settings in record.run.edits) and record.run.edits


def _last_change(earlier):
    """The run that a rollback must undo, unless a client could not tell which that is."""
    for place, record in reversed(list(enumerate(earlier))):
        uses_states = any(wish.state == "stopped" for own in record.wishes.values() for wish in own.values())
        if record.run.playbook != "site" or uses_states or record.has_crashed:
            return None
        if _changed_nodes(record):
            return record
        # After a run that left work undone, the next may change what no client sees.
        before = earlier[place - 1] if place else None
        is_settled = before and before.is_green and not before.run.limit and before.changes_servers
        if not (_only_changes_keys(record) and is_settled and before.run.playbook == "site"):
            return None
    return None


def rollback_undoes_the_last_run(earlier, rollback):
    change = _last_change(earlier)
    if change is None or "undo" in rollback.run.extra or not any(map(rollback.includes, _changed_nodes(change))):
        return
    for node in rollback.wishes.keys() - {EXTERNAL}:
        before_it, now, after = (_releases(view, node) for view in (change.views[0], *_ends(rollback)))
        details = f"{node} had {before_it} before the last run, then {now}, and has {after}"
        is_first_install = not before_it and not change.views[0].hosts_in_use & {node}
        if node not in _changed_nodes(change) or is_first_install:
            require(after == now, "a rollback leaves the rest", details)
        elif rollback.is_green and rollback.includes(node):
            require(after == before_it, "a rollback undoes the last run", details)
    if any(rollback.suffered(node, "unreachable") for node in rollback.wishes if rollback.includes(node)):
        lost = [fault.host for fault in rollback.struck if fault.kind == "unreachable" and fault.host != EXTERNAL]
        require(not _changed_nodes(rollback), "a rollback needs every node", f"{lost} could not be read")


def _ends(record):
    return record.views[0], record.views[-1]


def probation_ends_well(change, crashes, before, after):
    """Return whether the node has gone back by itself."""
    rule, node = "only a release on probation returns, and clients cannot tell", crashes.host
    now, later = before.servers[node]["default"], after.servers[node].get("default")
    others = {name: server for name, server in after.servers[node].items() if name != "default"}
    details = f"{node} had {before.servers[node]}, and has {after.servers[node]}"
    require(later is not None and {**others, "default": now} == before.servers[node], rule, details)
    require(later[:5] == now[:5], rule, details)  # its models, address, port, keys and readiness
    minutes = PROBATION_MINUTES[change.inventory[node].get("probation")]
    is_due = crashes.count >= 3 and crashes.after_minutes < minutes
    require(is_due or later == now, rule, details)
    old = change.views[0].servers[node].get("default")
    if not is_due or old is None or change.run.playbook != "site":
        return False
    old = old._replace(keys=now.keys, is_ready=now.is_ready)
    if old == now:
        return False
    can_return = old[:3] == now[:3] and not old.has_workers and not now.has_workers
    if can_return and old.context <= now.context and not others:
        require(later == old, "a release that keeps crashing is undone", details)
    require(later in (old, now), rule, details)
    return later == old and not change.run.is_taken_back


def the_next_run_tells(record, node):
    refusal = str(record.playbook.failures.get(node, ""))
    tells = all(words in refusal for words in ("rolled back from these settings", "SIGSEGV", "by itself"))
    require(tells, "settings that a node has undone are refused, with the cause", f"{node} is told: {refusal}")
