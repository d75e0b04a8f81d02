"""What support.json tells of a node: what the planner was given, and what it decided. Each value is picked by name."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ...module_utils._contracts.hardware import Hardware
from ...module_utils._contracts.model import File, Resolution
from ...module_utils._contracts.recipe import Recipe
from ...module_utils._contracts.spec import PlannedMemory, ServerSpec, models_of
from ...module_utils._gguf.header import Header
from .._plan.hosts import Node
from .._plan.result import NodePlan, Plan
from .._resolve.wishes import ResolvedNode
from .scrub import Scrubber
from .support_settings import public_flags, public_image, public_version

Section = dict[str, Any]  # of the document


def hardware_of(hardware: Hardware, scrubber: Scrubber) -> Hardware:
    """Detection reads no serial number. Only these two come from the machine as free text."""
    problem, nvcc = hardware["gpu_problem"], hardware["cuda"]["nvcc"]
    return {
        **hardware,
        "gpu_problem": problem and scrubber.text(problem),
        "cuda": {**hardware["cuda"], "nvcc": nvcc and scrubber.text(nvcc)},
    }


def state_of(node: Node, scrubber: Scrubber) -> Section:
    """The rest of what decides a first install, under its names in NodeState."""
    state = node.state
    return {
        "docker": state["docker"],
        "disk_free": state["disk_free"],
        "power_mode": state["power_mode"],
        "power_modes": state["power_modes"],
        "tuning": state["tuning"],
        "instances": {
            scrubber.name(name): {"engine_backends": found["engine_backends"]}
            for name, found in state["instances"].items()
        },
    }


def files_of(node: Node, resolved: ResolvedNode | None, scrubber: Scrubber) -> Section:
    """What each model and side file turned out to be, by instance and place."""
    known = {key: found for key, found in node.lookups.items() if not isinstance(found, str)}
    for server in resolved.servers if resolved else ():
        known.update({key: pin["resolution"] for key, pin in server.pins.items()})
    return {
        scrubber.name(server.name): {
            asset.place or "model": _resolution(known[asset.key], scrubber)
            for asset in server.assets
            if asset.key in known
        }
        for server in node.settings.instances
    }


def _resolution(resolution: Resolution, scrubber: Scrubber) -> Resolution:
    public = Resolution(
        files=[_file(file, scrubber) for file in resolution["files"]],
        header=_header(resolution["header"]),
        alternatives=resolution["alternatives"],
    )
    if "draft_header" in resolution:
        public["draft_header"] = _header(resolution["draft_header"])
    if conversion := resolution.get("conversion"):
        public["conversion"] = {
            "name": "",
            "architecture": conversion["architecture"],
            "quant": conversion["quant"],
            "inputs": [_file(file, scrubber) for file in conversion["inputs"]],
            "base_config": "",
            "estimate": _header(conversion["estimate"]),
            "memory": conversion["memory"],
            "disk": conversion["disk"],
        }
    return public


def _file(file: File, scrubber: Scrubber) -> File:
    name = scrubber.name(file["name"])
    return File(role=file["role"], name=name, size=file["size"], sha256=file["sha256"], revision=None, location=name)


def _header(header: Header) -> Header:
    """Its author may have written anything into its texts, and the plan needs only its numbers."""
    numbers = {key: value for key, value in header["metadata"].items() if not isinstance(value, str)}
    return {**header, "name": "", "metadata": numbers}


def running_of(node: Node, scrubber: Scrubber) -> Section:
    return {
        scrubber.name(name): _release(release["spec"], release["memory"], scrubber)
        for name, release in node.releases_in_use.items()
    }


def plan_of(plan: Plan, scrubber: Scrubber) -> Section:
    texts = {"steps": plan.steps, "refusals": plan.problems, "warnings": plan.warnings}
    return {kind: [scrubber.message(text) for text in dict.fromkeys(own)] for kind, own in texts.items()}


def plan_of_node(plan: NodePlan, scrubber: Scrubber) -> Section:
    releases = {
        scrubber.name(order["instance"]): _release(order["spec"], order["memory"], scrubber)
        for order in plan.work.get("releases", [])
        if order["spec"]["kind"] != "worker"
    }
    return {**plan_of(plan, scrubber), "releases": releases}


def _release(spec: ServerSpec, memory: PlannedMemory, scrubber: Scrubber) -> Section:
    flags = {
        scrubber.name(model["alias"]): public_flags({x: value for x, value in model["flags"] if x != "--alias"})
        for model in models_of(spec)
    }
    return {"engine": _engine(spec["engine"]), "memory": memory, "tls": spec["tls"], "flags": flags}


def _engine(recipe: Recipe) -> Mapping[str, object]:
    if recipe["kind"] == "source":
        return {
            "kind": "source",
            "version": public_version(recipe["version"]),
            "backend": recipe["backend"],
            "cuda_architectures": recipe["cmake_options"].get("CMAKE_CUDA_ARCHITECTURES"),
        }
    if recipe["kind"] == "archive":
        return {"kind": "archive", "variant": recipe["variant"], "sha256": recipe["sha256"]}
    if recipe["kind"] == "image":
        return {"kind": "image", "image": public_image(recipe["image"])}
    return {"kind": recipe["kind"]}
