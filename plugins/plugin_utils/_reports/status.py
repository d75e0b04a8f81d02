"""How a host is, as status.json records it. Each value is picked by name, so that no secret comes along."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import TypedDict, cast

from ...module_utils._base.layout import Instance
from ...module_utils._contracts.probe import ProbeResult, gpus_in_use, probes_by_model
from ...module_utils._contracts.routes import UNIT, Route
from ...module_utils._contracts.spec import ServerSpec, WorkerSpec, models_of
from ...module_utils._contracts.state import InstanceState, ReleaseState, Trouble, WorkerState
from .._gateway.host import Gateway
from .._gateway.plan import GatewayPlan
from .._gateway.routes import described
from .._memory.running import footprint_of, resolved_models
from .._memory.sizing import room_of
from .._plan.certificates import Certificate, why_invalid
from .._plan.hosts import External, Node
from .._plan.outcome import Progress, state_of
from .._plan.result import NodePlan
from .._platforms.engine import describe
from .sense import sense_warning

FORMAT = 1
UNHEALTHY = ("down", "absent", "unreachable", "failed")
GATEWAY = "(gateway)"  # no instance can have this name
WORKER = "(worker)"


class ModelStatus(TypedDict):
    """One of the models that an instance loads on demand."""

    model: str
    state: str
    context: int
    tokens_per_second: float | None


class InstanceStatus(TypedDict):
    name: str | None
    state: str
    problem: str | None
    model: str | None
    models: list[ModelStatus] | None
    engine: str | None
    build: str | None
    port: int | None
    device: str | None
    context: int | None
    tokens_per_second: float | None
    restarts: int | None
    memory_budget: dict[str, int] | None
    memory_used: int | None
    command: str | None
    log: str | None  # the command that shows it


class HostStatus(TypedDict):
    name: str
    healthy: bool
    room: int | None
    disk_free: int | None
    temperature: float | None
    power_mode: str | None
    drift: list[str] | None
    refusals: list[str]
    warnings: list[str]
    instances: list[InstanceStatus]


def status_of(name: str, node: Node, plan: NodePlan, others: Mapping[str, Node] | None = None) -> HostStatus:
    """`others` are the nodes that were read."""
    state, status = node.state, without_servers(name)
    telemetry, room = state["telemetry"], room_of(state["hardware"])
    listed = set(state["instances"]) if node.mistakes else {server.name for server in node.settings.instances}
    to_stop = {server.name for server in node.settings.instances if server.state == "stopped"}
    used = telemetry["memory_used"] if telemetry else {}
    status["instances"] = [
        _instance(each, found, each in listed, found["state"] == "stopped" or each in to_stop, used.get(each))
        for each, found in state["instances"].items()
    ]
    status["instances"] += [_worker(x, found, used.get(x)) for x, found in state["workers"].items() if found["runs"]]
    if not status["instances"]:
        status["instances"] = [
            _blank("default", "absent", "It is not installed. Correct the settings, and run site.yml.")
        ]
    for row, found in zip(status["instances"], state["instances"].values()):
        if found["release"] and row["state"] == "down":
            row["problem"] = "".join([*_workers_at_fault(found["release"]["spec"], others or {}), str(row["problem"])])
        if found["release"] and row["state"] not in ("retired", "stopped"):
            row["problem"] = row["problem"] or _invalid(node.certificates.get(found["release"]["certificate"]))
    status["healthy"] = not any(each["problem"] for each in status["instances"])
    on_card = any(found["release"] and found["release"]["memory"]["gpu"] for found in state["instances"].values())
    status["room"] = room.main + (room.gpu if on_card else 0)
    if telemetry:
        status["disk_free"], status["temperature"] = telemetry["disk_free"], telemetry["temperature"]
        status["power_mode"] = telemetry["power_mode"]
    status["drift"] = None if node.mistakes or plan.problems else plan.drift
    status["refusals"] = list(dict.fromkeys([each.message for each in node.mistakes] or plan.problems))
    status["warnings"] = list(node.warnings if node.mistakes else plan.warnings)
    for each, found in state["instances"].items():
        for model, probe in probes_by_model(found["probe"]).items() if found["probe"] else ():
            status["warnings"] += filter(None, [sense_warning(each, model, probe, state["hardware"])])
            if probe.get("status") == "failed":
                status["warnings"].append(
                    f"{model} crashed or could not be loaded, and the next request tries again. "
                    f"See `journalctl -u {Instance(each).unit}` on the node."
                )
    return status


def _worker(name: str, found: WorkerState, memory_used: int | None) -> InstanceStatus:
    spec, unit = cast(WorkerSpec, found["spec"]), Instance(name).unit  # one that runs has a spec
    row = (
        _blank(WORKER, "down", _diagnosis(found["trouble"], unit))
        if found["trouble"]
        else _blank(WORKER, "lending", None)
    )
    return {
        **row,
        "model": f"(for {spec['head']['node']})",
        "engine": describe(spec["engine"]),
        "port": spec["port"],
        "device": ",".join(spec["devices"]) or "CPU",
        "restarts": found["restarts"],
        "memory_budget": {
            "weights": found["memory"]["main"] + found["memory"]["gpu"],
            "context": 0,
            "buffers": 0,
            "caches": 0,
        },
        "memory_used": memory_used,
        "log": f"journalctl -u {unit}",
    }


def _workers_at_fault(spec: ServerSpec, nodes: Mapping[str, Node]) -> Iterator[str]:
    for worker in spec["workers"]:
        name = worker["node"]
        found = nodes[name].state["workers"].get(worker["instance"]) if name in nodes else None
        if name not in nodes:
            yield f"Its worker {name} could not be read, and may be the cause.\n"
        elif not found or found["trouble"]:
            yield f"Its worker {name} is at fault: it is {'down' if found else 'not installed'}.\n"


def external_status(name: str, host: External, plan: NodePlan | None) -> HostStatus:
    rows = []
    for server in host.settings.instances:
        seen = host.sightings.get(server.name)
        row = _blank(server.name, "down", host.trouble) if host.trouble else _blank(server.name, server.state, None)
        row = {**row, "model": server.alias or None, "engine": "external", "port": server.port}
        if seen:
            row = {**_with_probe(row, seen.probe), "model": server.alias or seen.name}
            row["state"] = state_of(seen.probe) if server.state == "serving" else server.state
        rows.append(row)
    return {
        **without_servers(name),
        "healthy": not host.trouble,
        "warnings": list(plan.warnings) if plan else [],
        "instances": rows,
    }


def without_servers(name: str) -> HostStatus:
    return HostStatus(
        name=name,
        healthy=True,
        room=None,
        disk_free=None,
        temperature=None,
        power_mode=None,
        drift=None,
        refusals=[],
        warnings=[],
        instances=[],
    )


def _invalid(certificate: Certificate | None) -> str | None:
    fault = certificate and why_invalid(certificate)
    return f"Its certificate {fault}, so clients refuse it. Renew llama_tls_cert, and run site.yml." if fault else None


def with_gateway(host: HostStatus, gateway: Gateway, plan: GatewayPlan, routes_now: Sequence[Route]) -> HostStatus:
    """A gateway is one more row of its host. It is healthy while it has a server for each of its models.

    `routes_now` are those to the servers that the nodes run, whatever the gateway has and the inventory says.
    """
    found = gateway.state
    routes, statuses, log = found["routes"], found["statuses"], f"journalctl -u {UNIT}"
    reached = [route for route in routes if statuses.get(route["server"], "").startswith("UP")]
    # A run that left the gateway out may have drained a server, or put it back.
    resting = {route["server"] for route in routes_now if route["resting"]}
    expected = [route for route in routes if route["server"] not in resting]
    missed = [
        f"The gateway does not reach {described(route)}: {statuses.get(route['server'], 'not loaded')}."
        for route in expected
        if found["running"] and route not in reached
    ]
    unserved = sorted({route["model"] for route in expected} - {route["model"] for route in reached})
    if not routes:
        row = _blank(GATEWAY, "absent", "It is not installed. Run site.yml.")
    elif not found["running"]:
        row = _blank(GATEWAY, "down", f"It is not running. Run site.yml, or see `{log}`.")
    elif unserved:
        fix = "Repair their nodes, open their ports to the gateway, or run site.yml if a model has left the fleet."
        row = _blank(GATEWAY, "down", f"It has no server for {', '.join(unserved)}. {fix}")
    else:
        row = _blank(GATEWAY, "routing", _invalid(gateway.certificates.get(found["certificate"])))
    return {
        **host,
        "healthy": host["healthy"] and not row["problem"],
        "drift": [*(host["drift"] or []), *plan.steps] if plan.steps else host["drift"],
        "refusals": list(dict.fromkeys([*host["refusals"], *plan.problems])),
        "warnings": [*host["warnings"], *missed, *plan.warnings],
        "instances": [*host["instances"], {**row, "engine": "HAProxy", "log": log if routes else None}],
    }


def unread(name: str, progress: Progress, is_node: bool = True) -> HostStatus:
    said = " ".join(progress.message.split()).removeprefix("Task failed: ").rstrip(".")
    advice = {
        "unreachable": "\nCheck its power, its network, ansible_host and ansible_user.",
        "failed": "\nA host needs Python 3.8 or later, and sudo: add -K for a password.",
    }
    state = "unreachable" if progress.failure == "unreachable" else "failed"
    row = _blank(None if is_node else GATEWAY, state, f"{said}.{advice.get(str(progress.failure), '')}")
    return {**without_servers(name), "healthy": False, "instances": [row]}


def budget_of(release: ReleaseState) -> dict[str, int]:
    """The bytes to which a release may grow, by part. Its own flags count, whatever the inventory says now."""
    spec, planned = release["spec"], release["memory"]["main"] + release["memory"]["gpu"]
    found = [footprint_of(model, resolution) for model, resolution in resolved_models(release)]
    found = sorted(found, key=lambda each: -each.total)[: int(str(dict(spec["flags"]).get("--models-max", 1)))]
    parts = {
        "weights": sum(each.weights + each.projector for each in found),
        "context": sum(each.context for each in found),
        "buffers": sum(each.buffers for each in found),
        "caches": sum(each.prompt_cache + each.checkpoints for each in found),
    }
    if spec["workers"]:
        return {part: size * planned // sum(parts.values()) for part, size in parts.items()}
    draft_and_adapters = max(planned - sum(parts.values()), 0)
    return {**parts, "weights": parts["weights"] + draft_and_adapters}


def _instance(name: str, found: InstanceState, listed: bool, stopped: bool, memory_used: int | None) -> InstanceStatus:
    release, probe, unit = found["release"], found["probe"], Instance(name).unit
    if probe:
        entry = _blank(name, "drained" if found["state"] == "drained" else _liveliest(probe), None)
    elif listed and stopped and not found["active"]:
        entry = _blank(name, "stopped", None)
    elif not listed and not (release and (found["enabled"] or found["active"])):
        entry = _blank(name, "retired", None)
    elif release and found["trouble"]:
        entry = _blank(name, "down", _diagnosis(found["trouble"], unit))
    else:
        entry = _blank(name, "absent", "It is not installed. Run site.yml.")
    if release:
        spec = release["spec"]
        entry = {
            **entry,
            "model": models_of(spec)[0]["alias"],
            "engine": describe(spec["engine"]),
            "port": spec["port"],
            "device": ",".join(spec["devices"]) or "CPU",
            "restarts": found["restarts"],
            "memory_budget": None if entry["state"] in ("retired", "stopped") else budget_of(release),
            "memory_used": memory_used,
            "command": shlex.join(release["command"]),
            "log": f"journalctl -u {unit}",
        }
    return _with_probe(entry, probe) if probe else entry


def _liveliest(probe: ProbeResult) -> str:
    return min(map(state_of, probes_by_model(probe).values()), key=["answering", "busy", "asleep", "unloaded"].index)


def _with_probe(entry: InstanceStatus, probe: ProbeResult) -> InstanceStatus:
    models = [
        ModelStatus(
            model=name, state=state_of(x), context=x["context"], tokens_per_second=x["tokens_per_second"] or None
        )
        for name, x in probe.get("models_on_demand", {}).items()
    ]
    return {
        **entry,
        "models": models or None,
        "build": probe["build"],
        "context": probe["context"],
        "device": ",".join(gpus_in_use(probe)) or entry["device"],
        "tokens_per_second": probe["tokens_per_second"] or None,
    }


def _diagnosis(trouble: Trouble, unit: str) -> str:
    """A failed probe and a crash come with their fix. A unit that merely is not running does not."""
    fixes = {
        "changing": f" If this continues, see `journalctl -u {unit}` on the node.",
        "stopped": f" Run site.yml, or `sudo systemctl start {unit}` on the node.",
    }
    return trouble["message"] + fixes.get(trouble["kind"], "")


def _blank(name: str | None, state: str, problem: str | None) -> InstanceStatus:
    unknown = dict.fromkeys(InstanceStatus.__annotations__)
    return cast(InstanceStatus, {**unknown, "name": name, "state": state, "problem": problem})
