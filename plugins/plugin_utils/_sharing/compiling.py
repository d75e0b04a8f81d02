"""Whether a node has the memory to compile, and at what cost to its servers."""

from __future__ import annotations

from typing import NamedTuple

from ...module_utils._base.sizes import GIB, human_size
from ...module_utils._contracts.state import NodeState
from .._memory.sizing import spare_for_compile
from .._platforms.backends import is_jetson
from .._settings.typed import NodeSettings

JOB_MEMORY = GIB  # docs/hardware.md has the measurement


class Compile(NamedTuple):
    jobs: int
    pause: list[str]  # the instances that must stop for it
    shortage: str  # why not even one compiler fits


def plan_compile(settings: NodeSettings, state: NodeState, has_replicas: bool) -> Compile:
    """`has_replicas`: other nodes can serve its clients meanwhile."""
    hardware = state["hardware"]
    serving = {name: x["release"]["memory"] for name, x in state["instances"].items() if x["release"] and x["active"]}
    # A compile that is under way, which this run will join, must not count against itself.
    own = hardware["memory"]["total"] if state["compiling"] else 0
    lent = [each["memory"] for each in state["workers"].values() if each["runs"]]
    beside = spare_for_compile(hardware, [*serving.values(), *lent], own)
    alone = spare_for_compile(hardware, lent, own + sum(each["main"] for each in serving.values()))
    must_pause = beside < JOB_MEMORY <= alone
    pauses = must_pause and (has_replicas or settings.allow_downtime)
    if jobs := min(hardware["cpu"]["cores"], max(alone if pauses else beside, 0) // JOB_MEMORY):
        return Compile(jobs, list(serving) if pauses else [], "")
    fix = "Set llama_allow_downtime=true to stop it for the compile" if must_pause else "Stop other programs"
    prebuilt = "llama_runtime=docker" if is_jetson(hardware) else "llama_engine=archive"
    shortage = (
        f"Compiling llama.cpp needs {human_size(JOB_MEMORY)}, and this node has {human_size(max(beside, 0))}"
        f"{' beside its running server' if serving else ' to spare'}. {fix}, use {prebuilt}, "
        "or try anyway with llama_memory_check=false."
    )
    return Compile(1, [], shortage)


def no_apt(packages: list[str]) -> str:
    return (
        f"This node has no apt to install {', '.join(packages)} with. "
        "Use llama_engine=archive or existing, or install Docker and set llama_runtime=docker."
    )
