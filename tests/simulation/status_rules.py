"""What status.yml promises of a fleet, troubled or not. docs/status.md has the promises."""

import shlex
from random import Random

from simulation.history import EXTERNAL, Fault, Run
from simulation.record import require

LEVELS = ["error", "degraded", "warning", "refusal", "drift"]
GATEWAY = "(gateway)"


def night_of(history):
    """A look at the fleet while one of its hosts is off, or takes no SSH."""
    random = Random(str(history.runs[0]))
    host = random.choice([host for host in history.hosts if host != EXTERNAL])
    return Run("status", faults=(Fault(random.choice(("power cut", "power cut", "unreachable")), host),))


def judge(record):
    hosts, problems = (record.playbook.artifacts[f"llamafleet_{name}"] for name in ("status", "problems"))
    seen = record.views[1] if len(record.views) > 2 else record.views[0]  # as the hosts were read
    _problems_can_be_acted_on(problems)
    for host in hosts:
        if all(row["state"] == "old" for row in host["instances"]):
            continue  # the nodes know of this gateway, and its host is not read
        _rows_are_true(record, host, seen, problems)
        for row in host["instances"]:
            if row["name"] == GATEWAY and row["state"] != "unreachable":
                _gateway_is_called_truly(record, host, row["state"], seen)
        _health_follows_the_errors(record, host, problems)


def _problems_can_be_acted_on(problems):
    levels = [problem["level"] for problem in problems]
    require(levels == sorted(levels, key=LEVELS.index), "the worst problem comes first", levels)
    for problem in problems:
        program, *_arguments = shlex.split(problem["command"]) or [""]
        is_complete = problem["cause"] and program in ("ansible", "ansible-playbook", "curl")
        require(is_complete, "a problem has its cause and a command", problem)


def _health_follows_the_errors(record, host, problems):
    name = host["name"]
    has_error = any(problem["level"] == "error" and name in problem["hosts"] for problem in problems)
    has_fault = any(row["problem"] and row["state"] != "degraded" for row in host["instances"])
    has_failed = name in record.playbook.failures
    details = f"{name} has {host['instances']}, and the problems are {problems}"
    require(has_error == has_fault == has_failed != host["healthy"], "only an error fails a host", details)


def _rows_are_true(record, host, seen, problems):
    name, rule = host["name"], "status says truly which servers answer"
    states = [row["state"] for row in host["instances"]]
    is_cut_off = record.lost_power(name) or record.suffered(name, "unreachable")
    require(is_cut_off == ("unreachable" in states), rule, f"{name} is called {states}")
    if is_cut_off:
        causes = [problem["cause"] for problem in problems if name in problem["hosts"]]
        require(
            not any("sudo" in cause for cause in causes), rule, f"{name} cannot be reached, and status says {causes}"
        )
        return
    for row in host["instances"]:
        if row["state"] in ("answering", "unloaded", "down") and row["name"] not in (GATEWAY, "(worker)"):
            is_up = row["name"] in seen.servers[name]
            require(is_up == (row["state"] != "down"), rule, f"{name} has {seen.servers[name]}, and status says {row}")


def _gateway_is_called_truly(record, host, state, seen):
    name, rule = host["name"], "a gateway is called degraded or down truly"
    if name not in seen.routes:
        require(state in ("down", "absent"), rule, f"{name} runs no gateway, and is called {state}")
        return
    routes, answered = seen.routes[name], {answer.model for answer in seen.answers.get(name, ())}
    unanswered = {route["model"] for route in routes} - answered
    details = f"{name} is called {state}. It answers for {sorted(answered)}, and not for {sorted(unanswered)}"
    has_old_settings = bool(host["drift"] or host["refusals"])  # it may refuse the keys that a server takes
    if state == "routing":
        lost = {route["model"] for route in routes if _is_in_service(record, route, seen)} & unanswered
        require(not lost or (has_old_settings and lost <= {offer.model for offer in seen.offers}), rule, details)
    elif state == "degraded":
        require(unanswered and (answered or has_old_settings), rule, details)
    else:
        require(state == "down" and not answered, rule, details)


def _is_in_service(record, route, seen):
    """A run that left the gateway out may have drained or stopped a server, which the gateway has not heard of."""
    node = route["node"]
    if route["resting"] or node not in record.wishes:
        return not route["resting"]
    is_drained = any(not server.is_ready for server in seen.servers[node].values())
    is_stopped = not seen.servers[node] and not record.lost_power(node)
    return not is_drained and not is_stopped and all(wish.state == "serving" for wish in record.wishes[node].values())
