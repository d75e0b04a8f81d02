"""The version of each instance whose llama_version names none. A new default must not make a fleet compile."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from dataclasses import replace

from ...module_utils._base.errors import FleetError
from .._plan.result import Node
from .._platforms.backends import choose_backend, is_jetson
from .._platforms.engine import choose_engine
from .._platforms.versions import (
    ALL_DEFAULTS,
    DEFAULT,
    EARLIER_DEFAULTS,
    FIRST_DEFAULT,
    FOR_CUDA_11,
    has_cuda_11,
    version_in,
)
from .._settings.typed import ServerSettings


def with_versions(nodes: Mapping[str, Node]) -> dict[str, Node]:
    """An instance keeps the default that it has. A new one follows the fleet, as far as its toolkit allows."""
    undecided = [(name, x) for name, node in nodes.items() for x in node.settings.instances if _is_undecided(x, node)]
    limited = {(name, server.name): _compiles_with_cuda_11(server, nodes[name]) for name, server in undecided}
    held = {(name, server.name): _held(server, nodes[name]) for name, server in undecided}
    # An archive has the first default in a new fleet too, so it tells the fleet's version only if nothing else does.
    telling = [(name, x.name) for name, x in undecided if held[name, x.name] and not _is_archive(x)]
    kept = {(held[key], limited[key]) for key in telling or held}

    def for_a_new_one(server: ServerSettings, is_limited: bool) -> str:
        if _is_archive(server):
            return FIRST_DEFAULT  # llama_archive_sha256 may have been written for it
        earlier = [each for each in EARLIER_DEFAULTS if kept & {(each, True), (each, is_limited)}]
        return earlier[0] if earlier else FOR_CUDA_11 if is_limited else DEFAULT

    chosen = {(x, y.name): held[x, y.name] or for_a_new_one(y, limited[x, y.name]) for x, y in undecided}
    behind = [key for key, version in chosen.items() if version in EARLIER_DEFAULTS and not limited[key]]
    result, is_mixed = dict(nodes), DEFAULT in chosen.values()
    for name in {name for (name, _instance), version in chosen.items() if version != DEFAULT}:
        node = nodes[name]
        servers = [replace(x, version=chosen.get((name, x.name), x.version)) for x in node.settings.instances]
        notes = [_newer_default(chosen[behind[0]], is_mixed)] if behind and behind[0][0] == name else []
        settings = replace(node.settings, instances=servers)
        result[name] = replace(node, settings=settings, warnings=[*node.warnings, *notes])
    return result


def _is_archive(server: ServerSettings) -> bool:
    return server.runtime == "native" and server.engine == "archive"


def _newer_default(version: str, is_mixed: bool) -> str:
    who = "Part of this fleet" if is_mixed else "This fleet"
    return (
        f"{who} stays on llama.cpp {version}, and the default for new fleets is {DEFAULT}. "
        f"Set llama_version to {DEFAULT} to upgrade, or to {version} to end this warning."
    )


def _is_undecided(server: ServerSettings, node: Node) -> bool:
    """Whether the version matters to it, and is not named."""
    if server.names_version:
        return False
    if server.runtime == "docker":
        return not server.image and (server.backend == "cpu" or not is_jetson(node.state["hardware"]))
    return server.engine == "source" or (server.engine == "archive" and not server.archive_url)


def _compiles_with_cuda_11(server: ServerSettings, node: Node) -> bool:
    hardware = node.state["hardware"]
    with contextlib.suppress(FleetError):  # the node's plan reports it
        compiles = server.runtime == "native" and server.engine == "source"
        return compiles and has_cuda_11(hardware) and choose_backend(hardware, server.backend) == "cuda"
    return False


def _held(server: ServerSettings, node: Node) -> str | None:
    """The default that the instance runs, or that a role has prepared for it."""
    if release := node.state["instances"][server.name]["release"]:
        version = version_in(release["spec"]["engine"])
        return version if version in ALL_DEFAULTS else None
    for version in ALL_DEFAULTS if node.state["engines"] else ():
        with contextlib.suppress(FleetError):
            if choose_engine(replace(server, version=version), node.state).name in node.state["engines"]:
                return version
    return None
