"""What is promised of keys behind a gateway."""

import itertools

from simulation.history import EXTERNAL
from simulation.record import require


def judge(record, earlier):
    if record.run.playbook == "site":
        for gateway in record.gateways:
            _a_revoked_key_ends_first(record, gateway)
            _a_key_reaches_only_its_instances(record, gateway)
        _named_keys_restart_nothing(record, earlier)
    for gateway in record.gateways:
        _a_revoked_key_stays_revoked(record, earlier, gateway)


def listed_keys(record):
    return {key for own in record.wishes.values() for wish in own.values() for key in wish.keys}


def is_given(record, node, model, key):
    """A server that the inventory no longer describes keeps its keys, unless they are revoked."""
    wishes = [wish for wish in record.wishes.get(node, {}).values() if model in wish.models]
    return all(key in wish.keys for wish in wishes) if wishes else key in listed_keys(record)


def _keys_of(view, gateway):
    return {answer.key for answer in view.answers.get(gateway, ())}


def _is_obeyed(record, gateway):
    is_struck = any(fault.host in (gateway, "") for fault in record.struck)
    return record.changes_gateway(gateway) and not is_struck and not record.said("llama_replace_keys=true")


def _a_revoked_key_ends_first(record, gateway):
    revoked = _keys_of(record.views[0], gateway) - listed_keys(record)
    if record.is_green and not record.struck:
        left = revoked & _keys_of(record.views[-1], gateway)
        require(not left, "a run that has not revoked a key is not green", f"{gateway} takes {left}")
    if not _is_obeyed(record, gateway):
        return
    for view in record.views:
        if view is record.views[-1] or view.servers != record.views[0].servers:
            left = revoked & _keys_of(view, gateway)
            require(
                not left, "a revoked key ends before any node changes", f"{gateway} takes {left} after '{view.step}'"
            )


def _a_key_reaches_only_its_instances(record, gateway):
    if not _is_obeyed(record, gateway) or not record.is_green or record.run.limit or not record.changes_servers:
        return
    end = record.views[-1]
    for answer in end.answers.get(gateway, ()):
        wishes = record.wishes.get(answer.node, {})
        instances = [name for name, server in end.servers[answer.node].items() if answer.model in server.models]
        is_listed = any(name not in wishes or answer.key in wishes[name].keys for name in instances)
        require(is_listed, "a key reaches only its instances", f"{gateway} gives {answer}")


def _a_revoked_key_stays_revoked(record, earlier, gateway):
    back = _keys_of(record.views[-1], gateway) - _keys_of(record.views[0], gateway)
    for past in reversed([*earlier, record]):
        if past.run.extra.get("replace_keys") or past.run.playbook == "uninstall":
            return
        if past is not record and past.run.playbook == "site" and _is_obeyed(past, gateway):
            revoked = _keys_of(past.views[0], gateway) - listed_keys(past)
            require(not revoked & back, "a revoked key stays revoked", f"{gateway} takes {revoked & back} again")


def _named_keys_restart_nothing(record, earlier):
    last = earlier[-1] if earlier else None
    if not record.gateways or not last or record.struck or record.run.extra.get("restart"):
        return
    is_settled = last.is_green and last.run.playbook == "site" and not last.has_crashed and not last.run.then_reboot
    is_whole = not (last.run.limit or last.run.tags or last.run.skip_tags or last.run.is_taken_back or last.struck)
    only_keys = record.run.edits and all(settings.keys() == {"api_key"} for _host, settings in record.run.edits)
    wishes = [
        wish for run in (last, record) for node, own in run.wishes.items() if node != EXTERNAL for wish in own.values()
    ]
    are_named = all(wish.keys == wish.named_keys and wish.address != "127.0.0.1" for wish in wishes)
    if is_settled and is_whole and only_keys and are_named and not record.run.files and not last.run.extra.get("hosts"):
        for before, after in itertools.pairwise(record.views):
            require(before.processes <= after.processes, "a change of named keys restarts nothing", after.step)
