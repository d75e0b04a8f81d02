"""What a diagnosis must know of a release, to give only the advice that suits it."""

from __future__ import annotations

from pathlib import Path

from .._base.known_failures import Trait
from .._contracts.spec import PLANNED_FLAGS, Spec, models_of


def traits_of(spec: Spec, environment: dict[str, str]) -> list[Trait]:
    kinds, docker = {device.rstrip("0123456789") for device in spec["devices"]}, spec["engine"]["kind"] == "image"
    jetson = "CUDA" in kinds and Path("/etc/nv_tegra_release").exists()
    holds: dict[Trait, object] = {
        "gpu": kinds - {"RPC"},
        "nvidia": "CUDA" in kinds,
        "jetson": jetson,
        "amd": kinds & {"ROCm", "Vulkan"} and Path("/sys/module/amdgpu").exists(),
        "docker": docker,
        "jetson_image": jetson and docker,
        "archive": spec["engine"]["kind"] == "archive",
        "existing": spec["engine"]["kind"] == "existing",
        "args": {flag for model in models_of(spec) for flag, _value in model["flags"]} - PLANNED_FLAGS,
        "env": environment,
    }
    return [trait for trait, true in holds.items() if true]
