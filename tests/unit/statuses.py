"""Nodes as status.yml sees them."""

from datetime import datetime, timezone

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base.sizes import GIB
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._fleet.plan import plan_fleet
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._plan.outcome import Progress
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._reports.problems import CommandLine
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._reports.status import unread
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._reports.status_report import report_of
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._resolve.fleet import Fleet
from unit import fleets, states

CRASH = "It keeps failing:\n  E cudaMalloc failed: out of memory\nThe GPU ran out of memory. Lower llama_ctx_size."
NOW = datetime(2026, 1, 2, 3, 4, tzinfo=timezone.utc)
COMMAND_LINE = CommandLine(options=("-i", "jetsons.ini"))
UNREACHABLE = Progress("unreachable", "Connection timed out")


def serving(variables=None, board="cpu", gated=False, **probe):
    state = states.serving(variables, board, gated=gated)
    for found in state["instances"].values():
        found["probe"].update(probe)
    return state


def down(problem=CRASH, kind="crashing", **changes):
    return states.fail(serving(), problem, kind, active=False, restarts=7, **changes)


def crash(seconds_ago, kind="crash", cause="It was killed by SIGKILL.", log="I srv update_slots: all slots are idle\n"):
    return {"time": NOW.timestamp() - seconds_ago, "kind": kind, "cause": cause, "log": log}


def node(state, variables=None, name="orin", gated=False, **telemetry):
    used = {instance: 3 * GIB for instance, found in state["instances"].items() if found["probe"]}
    gauges = {"disk_free": 120 * GIB, "temperature": 52.9, "power_mode": "MAXN_SUPER", "memory_used": used}
    gauges |= {"time": NOW.timestamp(), "down_seconds": {}, "disks": [], "cached_share": {}, **telemetry}
    return states.node(variables, {**state, "telemetry": gauges}, found=False, gated=gated, address=f"{name}.example")


def gateway_to(nodes, lost=(), **changes):
    """It has not reached the `lost` nodes for ten minutes."""
    gateway = fleets.gateway_of(nodes)
    for route in gateway.state["routes"]:
        is_lost = route["node"] in lost
        gateway.state["statuses"][route["server"]] = "DOWN, no connection" if is_lost else "UP"
        gateway.state["status_seconds"][route["server"]] = 600 if is_lost else 9000
    gateway.state.update(changes)
    return gateway


def report(hosts, gateways=None, **fleet):
    """A host is a node as it was read, or the progress of one that was not."""
    gateways = gateways or {}
    failed = {name: unread(name, host) for name, host in hosts.items() if isinstance(host, Progress)}
    read = Fleet({name: host for name, host in hosts.items() if name not in failed}, gateways, "inspect", **fleet)
    names = list({**hosts, **gateways, **read.externals})
    return report_of(names, read, plan_fleet(read), failed, COMMAND_LINE, NOW)


def alone(state, variables=None, **telemetry):
    return report({"orin": node(state, variables, **telemetry)})
