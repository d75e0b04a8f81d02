"""What is promised while a fleet changes its shape. docs/fleet.md has the promises."""

import itertools

from simulation.record import require
from simulation.views import DIRECT


def judge(record, is_check, listed):
    """`listed` are the inventory's hosts."""
    for name in record.views[0].routes.keys() - set(record.gateways):
        if not record.lost_power(name) and record.run.playbook != "uninstall":
            _old_gateway_ends_in_order(record, name, is_check, listed)
    for view in record.views:
        for gateway, answers in view.answers.items():
            for answer in answers:
                models = {model for server in view.servers[answer.node].values() for model in server.models}
                details = f"after '{view.step}', {gateway} sends {answer.model} to {answer.node}, which has {models}"
                require(answer.model in models, "a request reaches the model that it names", details)


def _old_gateway_ends_in_order(record, name, is_check, listed):
    for before, after in itertools.pairwise(record.views):
        if not before.answers.get(name) or after.answers.get(name) or name in after.routes:
            continue
        rule, run = "no gateway is removed by accident", record.run
        require(run.playbook == "site" and not is_check and not run.skip_tags, rule, f"{run} removes {name}")
        require(name in listed and record.includes(name), rule, f"{name} is not in the run")
        require(record.said(name, "Its URL", "ends"), "the plan says that a URL ends", name)
        for gateway in record.gateways:
            if not record.lost_power(gateway):
                details = f"{name} is gone after '{after.step}', and {gateway} does not answer"
                require(before.answers.get(gateway), "an old gateway goes only once the new one answers", details)


def forget_old_gateways(record):
    """The other rules are about the gateways of the inventory."""
    old = {name for view in record.views for name in view.routes} - set(record.gateways)
    for index, view in enumerate(record.views if old else ()):
        answers = {name: own for name, own in view.answers.items() if name not in old}
        record.views[index] = view._replace(
            answers=answers if record.gateways else {DIRECT: view.offers},
            routes={name: own for name, own in view.routes.items() if name not in old},
        )


def nothing_is_left_behind(record):
    """After an ordinary run."""
    rule, site = "one run completes a change of shape", record.playbook.site
    running = {name for name, host in site.hosts.items() if host.gateway()}
    require(running == set(record.gateways), rule, f"there are gateways on {sorted(running)}")
    for phrase in ("has left the inventory, so", "is not in llama_gateway", "still has a worker"):
        require(not record.said(phrase), rule, f"the run warns: {phrase}")
    heads = [wish.workers for own in record.wishes.values() for wish in own.values() if wish.state != "stopped"]
    for name, host in site.hosts.items():
        workers = [process for process in host.processes.values() if hasattr(process, "head")]
        require(len(workers) <= heads.count(name), rule, f"{name} runs {len(workers)} workers")


def nothing_restarts(before, record):
    details = f"there were {sorted(before.processes)}, and there are {sorted(record.views[-1].processes)}"
    require(before.processes == record.views[-1].processes, "a new name restarts nothing", details)
