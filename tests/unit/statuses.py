"""Nodes as status.yml sees them."""

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base.sizes import GIB
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._fleet.plan import plan_fleet
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._plan.outcome import Progress
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._reports.status import status_of, unread
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._resolve.fleet import Fleet
from unit import states

CRASH = "It keeps failing:\n  E cudaMalloc failed: out of memory\nThe GPU ran out of memory. Lower llama_ctx_size."


def with_gauges(state):
    used = {name: 3 * GIB for name, found in state["instances"].items() if found["probe"]}
    gauges = {"disk_free": 120 * GIB, "temperature": 52.9, "power_mode": "MAXN_SUPER", "memory_used": used}
    return {**state, "telemetry": gauges}


def serving(variables=None, board="cpu", **probe):
    state = states.serving(variables, board)
    for found in state["instances"].values():
        found["probe"].update(probe)
    return state


def down(problem=CRASH, kind="crashing", **changes):
    return states.fail(serving(), problem, kind, active=False, restarts=7, **changes)


def status(state, variables=None, name="orin"):
    node = states.node(variables, with_gauges(state), found=False)
    return status_of(name, node, plan_fleet(Fleet({name: node}, purpose="inspect")).nodes[name])


def unreachable(name, message="Connection timed out"):
    return unread(name, Progress("unreachable", message))
