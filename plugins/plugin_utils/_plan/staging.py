"""What must be put on a node before it can switch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

from ...module_utils._base import layout
from ...module_utils._base.sizes import human_size
from ...module_utils._contracts.jobs import SupplyRequest
from ...module_utils._contracts.model import Pin
from ...module_utils._contracts.recipe import engine_name
from ...module_utils._contracts.state import CONTAINER_TOOLKIT, DockerState, NodeState
from .._platforms.backends import is_jetson
from .._platforms.engine import Engine, describe
from .._settings.assets import Asset
from .._settings.typed import NodeSettings, ServerSettings
from .._sharing import bundle, pins, stock
from .._sharing.compiling import no_apt, plan_compile
from .._sharing.converting import converting
from .._sharing.rounds import Want
from . import node_files
from .result import Node, NodePlan, has_model

INSTALL_AGENT = "install the agent, which starts servers and runs long jobs"
_VERBS = {"source": "compile", "archive": "fetch", "existing": "use the existing", "image": "pull"}


def role_of(server: ServerSettings) -> str:
    """The role that provides its engine."""
    return "runtime" if server.runtime == "docker" else "build"


def plan_prerequisites(plan: NodePlan, engines: list[Engine], node: Node) -> None:
    state, hardware = node.state, node.state["hardware"]
    if "prerequisites" in node.scope.roles:
        _plan_packages(plan, engines, state)
    if node.bundle and "packages" in plan.work:
        plan.steps[-1] += ". The bundle holds no packages, so apt needs a mirror or the internet for these"
    if state["foreign_folders"]:
        plan.problems.append(
            f"{state['foreign_folders'][0]} holds files that the collection did not make, and root would become "
            "their owner. Set llama_data_dir to a folder of its own."
        )
    if state["groups"] is None or not set(hardware["groups"]) <= set(state["groups"]):
        plan.work["account"] = list(hardware["groups"])
        plan.steps.append(f"set up the account {layout.ACCOUNT}")
    if state["unsafe_folders"]:
        plan.work["folders"] = state["unsafe_folders"]
        plan.steps.append(f"set up the folders in {Path(state['unsafe_folders'][-1]).parent}")
    if agent := node_files.agent_work(state["agents"]):
        plan.work["agent"] = agent
        plan.steps.append(INSTALL_AGENT)


def _plan_packages(plan: NodePlan, engines: list[Engine], state: NodeState) -> None:
    packages = sorted({name for engine in engines for name in engine.packages} - set(state["packages"].split()))
    if packages and state["hardware"]["apt"]:
        plan.work["packages"] = packages
        plan.steps.append(f"install {', '.join(packages)}")
        if CONTAINER_TOOLKIT in packages and not is_jetson(state["hardware"]):
            _plan_container_toolkit(plan, state["docker"])
    # Without dpkg we cannot tell what is installed. A library that is missing shows when the engine is tried.
    elif packages and (needed := {name for engine in filter(_needs_installing, engines) for name in engine.packages}):
        plan.problems.append(no_apt(sorted(needed)))


def _plan_container_toolkit(plan: NodePlan, docker: DockerState) -> None:
    """Docker accepts --gpus only if the toolkit was there when it started. A Jetson uses a runtime instead."""
    if not docker["toolkit_offered"]:
        plan.problems.append(
            f"Docker needs {CONTAINER_TOOLKIT} for the GPU, and no package source of this node has it. Add NVIDIA's "
            "repository for it and run `sudo apt update`, or set llama_runtime=native."
        )
    elif docker["containers"]:
        plan.problems.append(
            f"Docker needs {CONTAINER_TOOLKIT} and then a restart, which would stop its running containers. "
            "Install it and restart Docker when that suits you, or set llama_runtime=native."
        )
    elif docker["running"]:
        plan.work["docker_restart"] = True
        plan.steps.append("restart Docker, which has no running container, so that it finds the toolkit")


def _needs_installing(engine: Engine) -> bool:
    return "docker.io" in engine.packages or (bool(engine.compiler) and not engine.giver)


def plan_engines(plan: NodePlan, engines: list[tuple[ServerSettings, Engine]], node: Node) -> None:
    for server, engine in {engine.name: (server, engine) for server, engine in engines}.values():
        if role_of(server) in node.scope.roles:
            _plan_engine(plan, server, engine, node)
        elif "service" in node.scope.roles and not engine.stored:
            plan.problems.append(_skipped(describe(engine.recipe), role_of(server)))


def _plan_engine(plan: NodePlan, server: ServerSettings, engine: Engine, node: Node) -> None:
    settings, state, kind = node.settings, node.state, engine.recipe["kind"]
    if kind == "image" and not state["docker"]["running"]:
        plan.work["docker_start"] = True
        plan.steps.append("start Docker")
    if "--runtime=nvidia" in engine.docker_flags and not state["docker"]["nvidia_runtime"]:
        plan.work["docker_nvidia"] = True
        plan.steps.append("add NVIDIA's runtime to Docker")
    whole, label = engine.stored and not settings.verify, describe(engine.recipe)
    if whole and not _must_reserve([engine.name], node):
        return
    if kind == "image" and not node.bundle:
        request = plan.work.setdefault("images", {"data_dir": settings.data_dir, "engines": [], **_reserving(node)})
        request["engines"].append(stock.engine_order(engine, server))
    elif want := plan.attempt(_supplied, stock.engine_want(engine, server, settings, state), node):
        work = plan.work
        (work.setdefault("bundled_images", []) if kind == "image" else work.setdefault("engines", [])).append(want)
    if engine.compiler and not engine.giver:
        _plan_room_to_compile(plan, settings, state)
        if node.bundle and engine.recipe["kind"] == "source":
            plan.warnings.append(_compiles_offline(label, bool(engine.recipe["pip_cmake"])))
    if engine.name in state["engines"]:
        plan.steps.append(f"keep {label} for a later run" if whole else f"verify {label}, and repair it if necessary")
    else:
        giver = engine.giver or (bundle.GIVER if node.bundle and kind in ("archive", "image") else "")
        plan.steps.append(f"copy {label} from {giver}" if giver else f"{_VERBS[kind]} {label}")


def _compiles_offline(label: str, needs_pip: bool) -> str:
    return (
        f"The bundle has only the source of {label}, so this build will lack the chat page"
        f"{', and it needs a pip mirror for CMake' if needs_pip else ''}. "
        "To avoid that, deploy one such node with internet, and then run bundle.yml."
    )


def _plan_room_to_compile(plan: NodePlan, settings: NodeSettings, state: NodeState) -> None:
    _jobs, pause, shortage = plan_compile(settings, state)
    if shortage:
        (plan.problems if settings.memory_check else plan.warnings).append(shortage)
    meanwhile = "The gateway will use the other nodes" if settings.has_twin else "Its clients may get no answer"
    plan.steps += [f"stop the instance {name} during the compile, to free its memory. {meanwhile}" for name in pause]


def plan_models(
    plan: NodePlan, models: list[tuple[ServerSettings, Asset, Pin]], engines: Mapping[str, Engine], node: Node
) -> None:
    """Side files too."""
    for server, asset, pin in {each[2]["name"]: each for each in models}.values():
        if "model" in node.scope.roles:
            _plan_model(plan, server, asset, pin, engines.get(server.name), node)
        elif not has_model(pin, node.state):
            plan.problems.append(_skipped(asset.label, "model"))


def _plan_model(
    plan: NodePlan, server: ServerSettings, asset: Asset, pin: Pin, engine: Engine | None, node: Node
) -> None:
    settings, state, label, files = node.settings, node.state, asset.label, pin["resolution"]["files"]
    whole = not settings.verify and has_model(pin, state)
    reserving = _must_reserve([file["sha256"] for file in files], node)
    if whole and pins.is_recorded(pin, asset, state) and not reserving:
        return
    want = stock.model_want(pin, asset, settings, state)
    conversion = pin["resolution"].get("conversion") if not whole and not node.bundle else None
    if conversion:
        want = converting(want, conversion, server, engine, settings, state)
    elif "service" in node.scope.roles and engine and asset.role == "model" and not settings.force:
        want["request"]["models"][0]["loader"] = stock.loader_of(engine, server.model_of(asset))
    if supplied := plan.attempt(_supplied, want, node):
        plan.work.setdefault("models", []).append(supplied)
    if missing := [file for file in files if file["sha256"] not in state["models"]]:
        size = sum(file["size"] or 0 for file in missing)
        amount = f"{human_size(size)}, {size} bytes" if size else "size unknown"
        step = f"copy {label} from {bundle.GIVER} ({amount})" if node.bundle else f"fetch {label} ({amount})"
        plan.steps += [] if conversion else [step]  # the fleet's plan says which node converts
    elif whole:
        plan.steps.append(f"keep {label} for a later run" if reserving else f"record the revision of {label}")
    else:
        plan.steps.append(f"verify {label}, and repair it if necessary")


def _reserving(node: Node) -> SupplyRequest:
    return {} if "service" in node.scope.roles else {"reserve": True}


def _supplied(want: Want, node: Node) -> Want:
    return _reserved(bundle.supplied(want, node.bundle, node.state) if node.bundle else want, node)


def _reserved(want: Want, node: Node) -> Want:
    repair = want["repair"] and _reserved(want["repair"], node)
    return {**want, "request": {**want["request"], **_reserving(node)}, "repair": repair}


def _must_reserve(entries: Sequence[str | None], node: Node) -> bool:
    """Whether the next switch could prune one of these before a release has used it."""
    specs = [found["release"]["spec"] for found in node.state["instances"].values() if found["release"]]
    used = [name for spec in specs for name in (engine_name(spec["engine"]), *(x["sha256"] for x in spec["files"]))]
    return bool(_reserving(node)) and not set(entries) <= {*used, *node.state["reserved"]}


def _skipped(label: str, role: str) -> str:
    return f"This node does not have {label}, and --skip-tags leaves out the role {role}. Do not skip that role."


def plan_units(plan: NodePlan, settings: NodeSettings, state: NodeState) -> None:
    files = [name for name in node_files.outdated_units(state) if not node_files.needs_trial(name, state)]
    to_run = [server.name for server in settings.instances if server.state != "stopped"]
    disabled = [layout.Instance(name).unit for name in to_run if not state["instances"][name]["enabled"]]
    if files or disabled:
        plan.work["units"] = {"files": files, "enable": disabled}
        plan.steps += [f"install {', '.join(files)}"] if files else []
        plan.steps += [f"enable {unit}, so that it starts at boot" for unit in disabled]
