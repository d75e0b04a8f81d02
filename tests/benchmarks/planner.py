"""The planner alone, on synthetic bare Orins: settings, plans, every round of sharing, and the batches."""

import time

from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._plan import rollout
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._plan.deploy import make_plan
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._sharing import rounds, stock
from benchmarks.common import ratio
from unit import nodes, states


def plan_fleet(fleet):
    settings = {node: nodes.settings() for node in fleet}
    wanted = {node: stock.compiles_wanted(settings[node], state) for node, state in fleet.items()}
    others = rounds.survey({node: stock.stock_of(settings[node], fleet[node], wanted[node]) for node in fleet})
    stocks = {}
    for node, state in fleet.items():
        work = make_plan(settings[node], state, lambda *_: states.resolution(), others).work
        stocks[node] = stock.stock_of(settings[node], state, [*work["engines"], *work["models"]])
    for kind in ("engine", "model"):
        while routes := rounds.assign(stocks, stocks, kind):
            for node in (node for node, route in routes.items() if route.way != "later"):
                stocks[node]["holds"].update({need: need for need in stocks[node]["wants"].pop(0)["needs"]})
    rollout.batches({node: ["small"] for node in fleet}, list(fleet), ["1", "25%"])


def milliseconds_a_host(size):
    state = states.bare("orin-nano-jp6")
    started = time.process_time()
    plan_fleet({f"orin-{number}": state for number in range(size)})
    return (time.process_time() - started) * 1000 / size


def measure():
    few, many = map(min, zip(*([milliseconds_a_host(size) for size in (100, 1000)] for _ in range(3)), strict=True))
    yield ratio("CPU for a host, among 1,000 against among 100", many, few, "ms", most=1.2)
