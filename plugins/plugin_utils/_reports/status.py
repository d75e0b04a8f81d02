"""How a node is, as status.json records it. Each value is picked by name, so that no secret comes along."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ...module_utils._base.layout import Instance
from .._gateway.routes import described
from .._memory.footprint import Load, footprint
from .._memory.sizing import room_of
from .._plan.deploy import unsupported
from .._plan.drift import drift_of
from .._plan.result import Plan
from .._platforms import engine
from .._settings.reader import NodeSettings

FORMAT = 1
UNHEALTHY = ("down", "absent", "unreachable", "failed")
GATEWAY = "(gateway)"  # no instance can have this name

Node = dict[str, Any]


def status_of(
    name: str, settings: NodeSettings, state: dict[str, Any], mistakes: Sequence[str], warnings: Sequence[str]
) -> Node:
    if reasons := unsupported(state["hardware"]):
        return _unread(name, "failed", " ".join(reasons))
    # Wrong settings count as unset, so a plan made from them would describe changes that nobody asked for.
    plan = Plan(problems=list(dict.fromkeys(mistakes))) if mistakes else drift_of(settings, state)
    listed = set(state["instances"]) if mistakes else {server.name for server in settings.instances}
    telemetry, room = state["telemetry"], room_of(state["hardware"])
    instances = [
        _instance(each, found, each in listed, telemetry["memory_used"].get(each))
        for each, found in state["instances"].items()
    ] or [_blank("default", "absent", "It is not installed. Correct the settings, and run site.yml.")]
    on_card = any(found["release"] and found["release"]["memory"]["gpu"] for found in state["instances"].values())
    return {
        "name": name,
        "healthy": not any(each["state"] in UNHEALTHY for each in instances),
        "room": room.main + (room.gpu if on_card else 0),
        **{gauge: telemetry[gauge] for gauge in ("disk_free", "temperature", "power_mode")},
        "drift": None if mistakes else plan.steps,
        "refusals": plan.problems,
        "warnings": [*warnings, *plan.warnings],
        "instances": instances,
    }


def without_servers(name: str) -> Node:
    return {
        "name": name,
        "healthy": True,
        **dict.fromkeys(("room", "disk_free", "temperature", "power_mode", "drift")),
        "refusals": [],
        "warnings": [],
        "instances": [],
    }


def with_gateway(node: Node, found: Mapping[str, Any]) -> Node:
    """A gateway is one more row of its host. It is healthy while it has a server for each of its models."""
    routes, statuses = found["routes"], found["statuses"]
    reached = [route for route in routes if statuses.get(route["server"], "").startswith("UP")]
    missed = [
        f"The gateway does not reach {described(route)}: {statuses.get(route['server'], 'not loaded')}."
        for route in routes
        if found["running"] and route not in reached
    ]
    unserved = sorted({route["model"] for route in routes} - {route["model"] for route in reached})
    if not routes:
        row = _blank(GATEWAY, "absent", "It is not installed. Run site.yml.")
    elif not found["running"]:
        row = _blank(GATEWAY, "down", "It is not running. Run site.yml, or see `journalctl -u 'llamafleet-gateway*'`.")
    elif unserved:
        fix = "Mend their nodes, open their ports to the gateway, or run site.yml if a model has left the fleet."
        row = _blank(GATEWAY, "down", f"It has no server for {', '.join(unserved)}. {fix}")
    else:
        row = _blank(GATEWAY, "routing", None)
    return {
        **node,
        "healthy": node["healthy"] and row["state"] not in UNHEALTHY,
        "warnings": [*node["warnings"], *missed],
        "instances": [*node["instances"], {**row, "engine": "HAProxy"}],
    }


def nodes_of(results: Mapping[str, Mapping[str, Any]]) -> list[Node]:
    """`results` holds what each node's task registered."""
    return [result.get("node") or _without_answer(name, result) for name, result in results.items()]


def budget_of(release: Mapping[str, Any]) -> dict[str, int]:
    """The bytes to which a release may grow, by part. Its own flags count, whatever the inventory says now."""
    flags = dict(release["spec"]["flags"])

    def number(flag: str) -> int:
        return int(flags[flag]) if str(flags.get(flag)).isdigit() else 0

    load = Load(
        context=number("--ctx-size") // number("--parallel"),
        parallel=number("--parallel"),
        backend="gpu" if "--n-gpu-layers" in flags else "cpu",
        gpu_layers=flags.get("--n-gpu-layers", 0),
        flash_attn=flags["--flash-attn"],
        flags=flags,
        cache_ram=number("--cache-ram"),
        checkpoints=number("--ctx-checkpoints"),
    )
    found = footprint(release["pin"]["resolution"], load)
    return {
        "weights": found.weights + found.projector,
        "context": found.context,
        "buffers": found.buffers,
        "caches": found.prompt_cache + found.checkpoints,
    }


def _instance(name: str, found: Mapping[str, Any], listed: bool, memory_used: int | None) -> dict[str, Any]:
    release, probe = found["release"], found["probe"]
    if probe:
        entry = _blank(name, "asleep" if probe["asleep"] else "busy" if probe["busy"] else "answering", None)
    elif not listed and not (release and (found["enabled"] or found["active"])):
        entry = _blank(name, "retired", None)
    elif release:
        entry = _blank(name, "down", _diagnosis(name, found))
    else:
        entry = _blank(name, "absent", "It is not installed. Run site.yml.")
    if release:
        spec, budget = release["spec"], budget_of(release)
        entry.update(
            model=spec["alias"],
            engine=engine.describe(spec["engine"]),
            port=spec["port"],
            device=",".join(spec["devices"]) or "CPU",
            restarts=found["restarts"],
            memory_budget=None if entry["state"] == "retired" else budget,
            memory_used=memory_used,
        )
    if probe:
        placed = [each["name"] for each in probe["devices"] if each["kind"] == "device" and each["model_bytes"]]
        entry.update(
            build=probe["build"],
            device=",".join(placed) or entry["device"],
            context=probe["context"],
            tokens_per_second=probe["tokens_per_second"] or None,
        )
    return entry


def _diagnosis(name: str, found: Mapping[str, Any]) -> str:
    """A failed probe and a crash come with their fix. A unit that merely is not running does not."""
    problem, unit = str(found["problem"]), Instance(name).unit
    if not problem.startswith(f"{unit} is "):
        return problem
    if "activating" in problem:
        return f"{problem} If that lasts, see `journalctl -u {unit}` on the node."
    return f"{problem} Run site.yml, or `sudo systemctl start {unit}` on the node."


def _without_answer(name: str, result: Mapping[str, Any]) -> Node:
    said = " ".join(str(result.get("msg", "")).split()).removeprefix("Task failed: ").rstrip(".")
    if result.get("unreachable"):
        return _unread(name, "unreachable", f"{said}.\nCheck its power, its network, ansible_host and ansible_user.")
    return _unread(name, "failed", f"{said}.\nA node needs Python 3.8 or later, and sudo: add -K for a password.")


def _unread(name: str, state: str, problem: str) -> Node:
    return {**without_servers(name), "healthy": False, "instances": [_blank(None, state, problem)]}


def _blank(name: str | None, state: str, problem: str | None) -> dict[str, Any]:
    unknown = ("model", "engine", "build", "port", "device", "context", "tokens_per_second", "restarts")
    memory = ("memory_budget", "memory_used")
    return {"name": name, "state": state, "problem": problem, **dict.fromkeys((*unknown, *memory))}
