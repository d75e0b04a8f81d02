"""What clients are promised at every step of a run. docs/changes.md has the promises."""

import itertools

from simulation.history import EXTERNAL
from simulation.key_rules import is_given
from simulation.record import require
from simulation.views import DIRECT

_RESTARTS = ("switch", "settle")  # the jobs that start a release, or go back to the old one


def judge(record):
    for gateway in record.views[0].answers:
        if record.lost_power(gateway) or _is_uninstalled(record, gateway):
            continue
        for before, after in itertools.pairwise(record.views):
            require(gateway in after.answers, "a gateway stays", f"{gateway} is gone after '{after.step}'")
            _no_model_has_a_gap(record, gateway, before, after)
            if gateway != DIRECT:
                _what_is_served_stays_routed(record, gateway, after)
                _a_request_need_not_name_the_only_model(record, gateway, after)


def can_route(gateway, node, address):
    return address != "127.0.0.1" or gateway in (node, DIRECT)


def _is_uninstalled(record, gateway):
    return record.run.playbook == "uninstall" and all(map(record.includes, record.wishes))


def _pairs(answers):
    return {(answer.model, answer.key) for answer in answers}


def _what_is_served_stays_routed(record, gateway, view):
    """A model and key that were answered are still routed, for as long as a node of theirs takes them."""
    first = record.views[0].answers[gateway]
    unanswered = _pairs(first) - _pairs(view.answers[gateway])
    for offer in view.offers:
        if offer.node not in record.wishes or not is_given(record, offer.node, offer.model, offer.key):
            continue  # what has left the inventory may leave the gateway, whatever the node still takes
        if (offer.model, offer.key) not in unanswered or record.suffered(offer.node, "firewall"):
            continue
        is_resting = offer.node == EXTERNAL and record.wishes[EXTERNAL]["default"].state != "serving"
        servers = [server for server in view.servers[offer.node].values() if offer.model in server.models]
        was_routed = any(answer[:3] == offer[:3] for answer in first)
        if was_routed and not is_resting and all(can_route(gateway, offer.node, server.address) for server in servers):
            details = f"after '{view.step}', {gateway} does not send {offer.model} with {offer.key[:5]} to {offer.node}"
            require(False, "what is served stays routed", details)


def _a_request_need_not_name_the_only_model(record, gateway, view):
    """Another model counts only once a server has had it."""
    first = record.views[0]
    so_far = record.views[: next(index for index, other in enumerate(record.views) if other is view) + 1]
    for model, key in _pairs(first.answers[gateway]) & _pairs(view.answers[gateway]):
        known = {
            name
            for past in so_far
            for own in past.servers.values()
            for server in own.values()
            for name in server.models
        }
        listed = {route["model"] for route in first.routes[gateway]}
        if known == listed == {model}:
            details = f"after '{view.step}', {gateway} refuses a request for {model} that names no model"
            require(view.implied[gateway, key] == model, "a model that no server has does not count", details)


def _no_model_has_a_gap(record, gateway, before, after):
    """All that happens in one task may happen at once, so only a process that answers before and after it counts."""
    throughout = before.answers[gateway] & after.answers[gateway]
    for answer in sorted(before.answers[gateway] - throughout):
        model, cause = answer.model, record.endings.get(answer.process)
        if cause in ("engine", "calibration"):
            has_stand_in = gateway != DIRECT and (model, answer.key) in _pairs(throughout)
            is_excused = record.run.extra.get("allow_downtime") or _has_lost_a_server(record, model)
            details = f"{answer.node} stops for its {cause} job, and {model} has no answer through {gateway}"
            require(has_stand_in or is_excused, "a server stops for a job only if another stands in", details)
        elif model not in {other.model for other in throughout} and not _is_gap_allowed(
            record, gateway, before, after, model
        ):
            details = f"in '{after.step}', {model} has no answer through {gateway}"
            require(False, "no model that stays has a gap", details)


def _has_lost_a_server(record, model):
    """To a power cut, its own or that of a worker."""
    serving = [(node, server) for view in record.views for node, own in view.servers.items() for server in own.values()]
    any_cut = any(map(record.lost_power, record.views[0].servers))
    return any(
        model in server.models and (record.lost_power(node) or (server.has_workers and any_cut))
        for node, server in serving
    )


def _is_gap_allowed(record, gateway, before, after, model):
    answering = [answer for answer in before.answers[gateway] if answer.model == model]
    nodes = {answer.node for answer in answering}
    if record.run.playbook == "uninstall":
        return all(map(record.includes, nodes))
    if nodes.isdisjoint(record.wishes):
        return True  # they have left the inventory
    if gateway != DIRECT and not any(is_given(record, answer.node, model, answer.key) for answer in answering):
        return True  # a key goes at once, even if it is the model's only one
    if _has_lost_a_server(record, model) or not _is_to_stay(record, gateway, model):
        return True
    is_back = model in {answer.model for answer in after.answers[gateway]}
    restarts = all(record.endings.get(answer.process) in _RESTARTS for answer in answering)
    if len(nodes) == 1 and restarts and (is_back or record.suffered(*nodes, "firewall")):
        return True
    if any(wish.state != "serving" for node in nodes for wish in record.wishes.get(node, {}).values()):
        is_known = gateway != DIRECT and all(map(record.changes_gateway, record.gateways))
        had_clients = model in {answer.model for answer in record.views[0].answers[gateway]}
        if not is_known or not had_clients:
            return True
        if record.said("the last server of", model) or record.said("rely on the nodes outside", model):
            return True
    # A warning is enough only where nothing could avoid the gap. A server can always wait for its node's new head.
    workers = {wish.workers for own in record.wishes.values() for wish in own.values()}
    is_unavoidable = nodes.isdisjoint(workers) or record.run.extra.get("allow_downtime")
    return is_unavoidable and record.said("Nobody will serve", model)


def _is_to_stay(record, gateway, model):
    if record.run.playbook != "site":
        return model in {answer.model for answer in record.views[-1].answers.get(gateway, ())}
    # Only a gateway in the run tells the plan of the nodes that it has not read.
    knows_all = any(
        record.changes_gateway(name) and not record.suffered(name, "unreachable") for name in record.gateways
    )
    return any(
        model in wish.models and can_route(gateway, node, wish.address)
        for node, own in record.wishes.items()
        if knows_all or (record.includes(node) and not record.suffered(node, "unreachable"))
        for wish in own.values()
    )
