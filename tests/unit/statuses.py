"""Nodes as status.yml sees them."""

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base.sizes import GIB
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._reports.status import nodes_of, status_of
from unit import nodes, states

CRASH = "It keeps failing:\n  E cudaMalloc failed: out of memory\nThe GPU ran out of memory. Lower llama_ctx_size."


def with_gauges(state):
    used = {name: 3 * GIB for name, found in state["instances"].items() if found["probe"]}
    gauges = {"disk_free": 120 * GIB, "temperature": 52.9, "power_mode": "MAXN_SUPER", "memory_used": used}
    return {**state, "telemetry": gauges}


def serving(variables=None, board="cpu", **probe):
    state = states.serving(variables, board)
    usual = {"build": "b1-abc", "context": 4096, "devices": [], "asleep": False, "busy": False, "tokens_per_second": 21}
    for found in state["instances"].values():
        found.update(restarts=0, problem=None, probe={**found["probe"], **usual, **probe})
    return state


def down(problem=CRASH, **changes):
    state = serving()
    state["instances"]["default"].update(probe=None, active=False, problem=problem, restarts=7, **changes)
    return state


def status(state, variables=None, name="orin"):
    settings, reader = nodes.read(nodes.MINIMAL | (variables or {}))
    return status_of(name, settings, with_gauges(state), reader.problems, reader.warnings)


def unreachable(name, message="Connection timed out"):
    return nodes_of({name: {"unreachable": True, "msg": message}})[0]
