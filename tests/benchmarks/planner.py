"""The planner alone, on synthetic bare Orins and a gateway: settings, the plan, and every round of sharing."""

import time

from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._fleet.plan import plan_fleet
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._resolve.fleet import Fleet
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._sharing import rounds
from benchmarks.common import ratio
from unit import fleets, states


def plan_and_share(size, state):
    nodes = {f"orin-{number}": states.node({}, state, gated=True) for number in range(size)}
    stores = plan_fleet(Fleet(nodes, {"gate": fleets.gateway(nodes=list(nodes))})).stores
    for kind in ("engine", "model"):
        while suppliers := rounds.assign(stores, stores, kind):
            for node in (node for node, supplier in suppliers.items() if supplier.way != "later"):
                stores[node]["holds"].update({need: need for need in stores[node]["wants"].pop(0)["needs"]})


def milliseconds_a_host(size):
    state = states.bare("orin-nano-jp6")
    started = time.process_time()
    plan_and_share(size, state)
    return (time.process_time() - started) * 1000 / size


def measure():
    few, many = map(min, zip(*([milliseconds_a_host(size) for size in (100, 1000)] for _ in range(3)), strict=True))
    yield ratio("CPU for a host, among 1,000 against among 100", many, few, "ms", most=1.2)
