"""Which engine an instance runs on this hardware, and what the node needs for it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass

from ...module_utils._base.errors import FleetError
from ...module_utils._contracts.hardware import Hardware
from ...module_utils._contracts.recipe import ArchiveRecipe, Recipe, SourceRecipe, engine_name, without_logins
from ...module_utils._contracts.state import NodeState
from .._settings.reader import ServerSettings
from . import backends
from .toolchain import build_packages, cuda_version, runtime_packages, toolchain

_CMAKE_OPTIONS = {
    "CMAKE_BUILD_TYPE": "Release",
    "GGML_NATIVE": "ON",
    "LLAMA_BUILD_APP": "OFF",
    "LLAMA_BUILD_EXAMPLES": "OFF",
    "LLAMA_BUILD_TESTS": "OFF",
    "LLAMA_BUILD_UI": "OFF",  # the npm route; the prebuilt page is fetched instead
    # The result finds its own libraries wherever it is put, and a toolkit's where they were at the build.
    "CMAKE_INSTALL_RPATH": "$ORIGIN",
    "CMAKE_INSTALL_RPATH_USE_LINK_PATH": "ON",
    "CMAKE_BUILD_WITH_INSTALL_RPATH": "ON",
}
_BUILD_OF_TAG = {"v0.8.0": "b11960", "v0.9.0": "b12110", "v1.0.0": "b12359", "v1.1.0": "b12774"}


@dataclass(frozen=True)
class Engine:
    backend: str
    recipe: Recipe
    environment: dict[str, str]
    docker_flags: list[str]
    packages: list[str]
    stored: bool  # whether the node has it, untouched
    compiler: list[str]  # the packages needed to compile it, if it is a source build that the node lacks
    giver: str = ""  # the neighbour to copy it from, instead of compiling

    @property
    def name(self) -> str:
        return engine_name(self.recipe)


def choose_engine(server: ServerSettings, state: NodeState, givers: Mapping[str, str] | None = None) -> Engine:
    """`givers` names the neighbour, if any, that has an engine or is to compile it."""
    hardware = state["hardware"]
    backend = backends.choose_backend(hardware, server.backend)
    docker = server.runtime == "docker"
    unified_memory = {"on": True, "off": False}.get(server.unified_memory)
    environment = backends.gpu_environment(hardware, backend, unified_memory, docker)
    recipe = _recipe(server, backend, state)
    stored = state["engines"].get(engine_name(recipe), False)
    flags, compiler, giver = [], [], ""
    if docker:
        flags = backends.docker_gpu_flags(hardware, backend)
        flags += backends.docker_unset_flags({**environment, **server.env})
        found = state["docker"]
        packages = backends.docker_packages(hardware, backend, found["installed"], found["nvidia_runtime"])
    elif server.engine == "existing":
        packages = []  # whoever made it chose its libraries
    elif server.engine == "source" and not stored:
        compiler, giver = build_packages(hardware, backend), (givers or {}).get(engine_name(recipe), "")
        packages = runtime_packages(hardware, backend) if giver else compiler
    else:
        packages = runtime_packages(hardware, backend)
    return Engine(backend, recipe, environment, flags, packages, stored, compiler, giver)


def describe(recipe: Recipe) -> str:
    if recipe["kind"] == "source":
        return f"llama.cpp {recipe['version']} for {recipe['backend']}"
    if recipe["kind"] == "archive":
        return f"the llama.cpp archive {recipe['sha256'][:12]}"
    return recipe["image"] if recipe["kind"] == "image" else recipe["path"]


def _recipe(server: ServerSettings, backend: str, state: NodeState) -> Recipe:
    hardware = state["hardware"]
    if server.runtime == "docker":
        return {"kind": "image", "image": server.image or backends.default_image(hardware, backend, server.version)}
    if server.engine == "source":
        return _source_recipe(server, backend, hardware)
    if server.engine == "archive":
        recipe: ArchiveRecipe = {"kind": "archive", "sha256": server.archive_sha256, "variant": None}
        if not server.archive_url:
            recipe.update({"variant": backends.archive_variant(hardware, backend), "version": server.version})
        return recipe
    fingerprint = state["instances"][server.name]["engine_fingerprint"]
    if not fingerprint:
        raise FleetError(f"llama_engine_path is {server.engine_path}, which is not an executable file on this node.")
    return {"kind": "existing", "path": server.engine_path, "fingerprint": fingerprint}


def _source_recipe(server: ServerSettings, backend: str, hardware: Hardware) -> SourceRecipe:
    tools = toolchain(hardware, backend, server.cuda_architectures)
    # A shallow clone would call itself build 1, and get the newest web UI in place of its own.
    build = _BUILD_OF_TAG.get(server.version, server.version)
    numbered = {"LLAMA_BUILD_NUMBER": build[1:]} if re.fullmatch(r"b\d{1,6}", build) else {}
    return {
        "kind": "source",
        "source": without_logins(server.source_url),
        "version": server.version,
        "backend": backend,
        **tools,
        "cmake_options": {**_CMAKE_OPTIONS, **numbered, **tools["cmake_options"], **server.cmake_options},
        "system": [hardware["architecture"], hardware["distribution"]["id"], hardware["distribution"]["version"]],
        "cpu": hardware["cpu"]["features"],
        "l4t": hardware["l4t"],
        "cuda": cuda_version(hardware) if backend == "cuda" else None,
        "rocm": hardware["rocm"] if backend == "rocm" else None,
    }
