"""What must be put on a node before it can switch."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from ...module_utils._base import layout
from ...module_utils._base.sizes import human_size
from ...module_utils._contracts.model import describe as describe_model
from .._platforms.engine import Engine, describe
from .._settings.reader import NodeSettings
from .._sharing import pins, stock
from . import node_files
from .result import Choice, Plan


def plan_prerequisites(plan: Plan, choices: list[Choice], state: dict[str, Any]) -> None:
    hardware, installed = state["hardware"], set(state["packages"].split())
    packages = sorted({name for choice in choices for name in choice.engine.packages} - installed)
    if packages and not hardware["apt"]:
        # Without dpkg we cannot tell what is installed. A library that is missing shows when the engine is tried.
        needed = {name for choice in choices if _needs_installing(choice.engine) for name in choice.engine.packages}
        if needed:
            plan.problems.append(stock.no_apt(sorted(needed)))
        packages = []
    if state["foreign_folders"]:
        plan.problems.append(
            f"{state['foreign_folders'][0]} holds files that are not ours, and would be handed to root. "
            "Set llama_data_dir to a folder of its own."
        )
    if packages:
        plan.work["packages"] = packages
        plan.steps.append(f"install {', '.join(packages)}")
    if state["groups"] is None or not set(hardware["groups"]) <= set(state["groups"]):
        plan.work["account"] = {"groups": list(hardware["groups"])}
        plan.steps.append(f"set up the account {layout.ACCOUNT}")
    if state["unsafe_folders"]:
        plan.work["folders"] = state["unsafe_folders"]
        plan.steps.append(f"set up the folders in {Path(state['unsafe_folders'][-1]).parent}")
    plan_agent(plan, state)


def plan_agent(plan: Plan, state: dict[str, Any]) -> None:
    if not node_files.has_agent(state):
        plan.work["agent"] = {"python": state["python"]}
        plan.steps.append(f"install {layout.AGENT}")


def _needs_installing(engine: Engine) -> bool:
    return "docker.io" in engine.packages or (bool(engine.compiler) and not engine.giver)


def plan_engines(plan: Plan, choices: list[Choice], settings: NodeSettings, state: dict[str, Any]) -> None:
    verbs = {"source": "compile", "archive": "fetch", "existing": "take in", "image": "pull"}
    for choice in {choice.engine.name: choice for choice in choices}.values():
        engine, kind = choice.engine, choice.engine.recipe["kind"]
        if kind == "image" and not state["docker"]["running"]:
            plan.work["docker_start"] = True
        if "--runtime=nvidia" in engine.docker_flags and not state["docker"]["nvidia_runtime"]:
            plan.work["docker_nvidia"] = True
            plan.steps.append("add NVIDIA's runtime to Docker")
        if engine.stored and not settings.verify:
            continue
        label = describe(engine.recipe)
        if kind == "image":
            request = plan.work.setdefault("images", {"data_dir": settings.data_dir, "engines": []})
            request["engines"].append(stock.engine_order(engine, choice.server))
        else:
            plan.work.setdefault("engines", []).append(stock.engine_want(engine, choice.server, settings, state))
        if engine.compiler and not engine.giver and (shortage := stock.compile_jobs(state)[1]):
            (plan.problems if settings.memory_check else plan.warnings).append(shortage)
        if engine.name in state["engines"]:
            plan.steps.append(f"verify, and repair if need be, {label}")
        else:
            plan.steps.append(f"take {label} from {engine.giver}" if engine.giver else f"{verbs[kind]} {label}")


def plan_models(plan: Plan, choices: list[Choice], settings: NodeSettings, state: dict[str, Any]) -> None:
    for choice in {choice.pin["name"]: choice for choice in choices}.values():
        files = choice.pin["resolution"]["files"]
        missing = [file for file in files if file["sha256"] not in state["models"]]
        whole = not settings.verify and choice.has_model(state)
        if whole and pins.is_recorded(choice.pin, choice.server, state):
            continue
        name = describe_model(choice.server.model)
        plan.work.setdefault("models", []).append(stock.model_want(choice.pin, name, choice.server, settings, state))
        if missing:
            size = sum(file["size"] or 0 for file in missing)
            plan.steps.append(f"fetch {name} ({f'{human_size(size)}, {size} bytes' if size else 'size unknown'})")
        else:
            plan.steps.append(f"pin {name}" if whole else f"verify, and repair if need be, {name}")


def plan_units(plan: Plan, settings: NodeSettings, state: dict[str, Any]) -> None:
    files = [name for name in node_files.outdated_units(state) if not node_files.needs_trial(name, state)]
    disabled = [server.name for server in settings.instances if not state["instances"][server.name]["enabled"]]
    if files or disabled:
        plan.work["units"] = {"files": files, "enable": [layout.Instance(name).unit for name in disabled]}
        plan.steps += [f"install {', '.join(files)}"] if files else []
        plan.steps += [f"start {name} at boot" for name in disabled]
