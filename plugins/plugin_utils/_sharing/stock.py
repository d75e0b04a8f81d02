"""The engines and models that a node can send to its neighbours, and those that it needs from them."""

from __future__ import annotations

import contextlib

from ...module_utils._base.errors import FleetError
from ...module_utils._contracts.jobs import EngineOrder, Limits, Loader, Outcome, SupplyRequest
from ...module_utils._contracts.model import Pin, is_path, need_of
from ...module_utils._contracts.recipe import engine_name
from ...module_utils._contracts.state import NodeState
from .._memory.placing_flags import items
from .._platforms.engine import Engine, choose_engine, describe
from .._settings.assets import Asset
from .._settings.typed import NodeSettings, ServerSettings
from . import pins
from .compiling import Compile, no_apt, plan_compile
from .rounds import Stock, Want


def stock_of(settings: NodeSettings, state: NodeState, agent: str, wants: list[Want]) -> Stock:
    whole = [name for name, untouched in {**state["engines"], **state["models"]}.items() if untouched]
    images = {x["archive"]: name for name, x in state["engine_facts"].items() if x["archive"] and name in whole}
    return {
        "data_dir": settings.data_dir,
        "agent": agent,
        "holds": {**{name: name for name in whole}, **images} if settings.share else {},
        "pins": pins_of(settings, state),
        "wants": wants,
        "missed": [],
        "fetching": [],
    }


def pins_of(settings: NodeSettings, state: NodeState) -> list[Pin]:
    """The pins that are also valid for other nodes."""
    found = [pins.find(x, state) for server in settings.instances for x in server.assets if not x.names_a_path]
    return [pin for pin in found if pin]


def compiles_wanted(settings: NodeSettings, state: NodeState) -> list[Want]:
    """The compiles that this node or another must do. A mistake is left for the plan to report."""
    wants = []
    for server in settings.instances:
        with contextlib.suppress(FleetError):
            engine = choose_engine(server, state)
            if engine.recipe["kind"] == "source" and not engine.stored and server.state != "stopped":
                wants.append(engine_want(engine, server, settings, state))
    return wants


def engine_order(engine: Engine, server: ServerSettings) -> EngineOrder:
    order: EngineOrder = {
        "instance": server.name,
        "recipe": engine.recipe,
        "environment": engine.environment,
        "docker_flags": engine.docker_flags,
    }
    return {**order, "locked": server.locked_engine} if server.locked_engine else order


def engine_want(engine: Engine, server: ServerSettings, settings: NodeSettings, state: NodeState) -> Want:
    if engine.stored:  # only a rehash can tell whether it needs more
        anew = choose_engine(server, {**state, "engines": {}}, {engine.name: "any neighbour"})
        return _verifying(engine_want(anew, server, settings, state))
    missing = sorted(set(engine.compiler) - set(state["packages"].split()))
    jobs, pause, refusal = plan_compile(settings, state) if engine.recipe["kind"] == "source" else Compile(1, [], "")
    limits: Limits = {"jobs": jobs, "rate": settings.bandwidth_limit}
    shared = settings.share and engine.recipe["kind"] != "existing"
    if missing and not state["hardware"]["apt"]:
        refusal = no_apt(missing)
    elif not settings.memory_check:
        refusal = ""
    request = SupplyRequest(data_dir=settings.data_dir, engines=[engine_order(engine, server)], limits=limits)
    return {
        "kind": "image" if engine.recipe["kind"] == "image" else "engine",
        "label": describe(engine.recipe),
        "request": {**request, "pause": pause} if pause else request,
        "needs": [engine.name] if shared else [],
        "rank": [not refusal, state["compiling"], not pause, settings.has_twin, not missing, jobs],
        "packages": missing if engine.giver else [],
        "refusal": refusal,
        "repair": None,
    }


def loader_of(engine: Engine, server: ServerSettings) -> Loader:
    overrides = ",".join(items(server.args, "--override-kv"))
    arguments = ["--override-kv", overrides] if overrides else []
    return {"recipe": engine.recipe, "environment": engine.environment, "arguments": arguments}


def model_want(pin: Pin, asset: Asset, settings: NodeSettings, state: NodeState) -> Want:
    files, on_controller = pin["resolution"]["files"], pin["resolution"].get("on_controller")
    shared = [need for file, need in zip(files, needs_of(pin)) if on_controller or not is_path(file["location"])]
    needs = [need for need in shared if settings.verify or not state["models"].get(need)]
    request: SupplyRequest = {
        "data_dir": settings.data_dir,
        "verify": settings.verify,
        "limits": {"rate": settings.bandwidth_limit},
    }
    want: Want = {
        "kind": "model",
        "label": asset.label,
        "request": {**request, "models": [{"asset": asset.key, "pin": pin}]},
        "needs": needs if settings.share else [],
        "rank": [len(needs)],  # one that needs the projector too brings it for all
        "packages": [],
        "refusal": "",
        "repair": None,
    }
    return _verifying(want) if settings.verify and all(state["models"].get(x["sha256"] or "") for x in files) else want


def _verifying(repair: Want) -> Want:
    request: SupplyRequest = {**repair["request"], "verify": False, "only_verify": True}
    return {**repair, "request": request, "needs": [], "packages": [], "refusal": "", "repair": repair}


def needs_of(pin: Pin) -> list[str]:
    return [need_of(pin, file) for file in pin["resolution"]["files"]]


def learn_checksums(want: Want, known: dict[str, str]) -> None:
    """Fill in those of a model's checksums that another machine has found out."""
    for pin in (order["pin"] for order in want["request"].get("models", [])):
        for file, need in zip(pin["resolution"]["files"], needs_of(pin)):
            file["sha256"] = known.get(need, file["sha256"])


def gained(want: Want, outcome: Outcome) -> dict[str, str]:
    """What a node can give once its job has succeeded."""
    if want["kind"] != "model" or not want["needs"]:
        return {need: engine_name(want["request"]["engines"][0]["recipe"]) for need in want["needs"]}
    checksums = outcome["checksums"]
    return dict(zip([*needs_of(want["request"]["models"][0]["pin"]), *checksums], checksums * 2))
