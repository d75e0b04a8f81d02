"""The flags and variables that the service's sandbox would defeat. llama-server ignores most such failures."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator, Mapping

from ...module_utils._base.layout import CACHE, is_hidden
from ...module_utils._contracts.flag_paths import PathFlag, path_flag, paths_in
from ...module_utils._contracts.spec import FlagValue
from .pasted import Command
from .server_flags import Flags

_STREAMS = ("/dev/null", "/dev/stdout", "/dev/stderr")
_PRIORITY = re.compile(r"--(spec-draft-)?prio(-batch)?(-draft)?")
_LOADS_CODE = re.compile(r"LD_PRELOAD|GGML_BACKEND_PATH|VK_(ICD_FILENAMES|DRIVER_FILES)")
_CLOSED = "/etc/llama.cpp/"  # the unit's InaccessiblePaths


def with_node_paths(flags: Flags, environment: Mapping[str, str], command: Command) -> tuple[Flags, dict[str, str]]:
    """A whole command's paths start in its folder, or lie in its container's mounts."""

    def on_node(path: str) -> str:
        is_in_the_image = command.container and command.container.mount_of(path) is None
        return path if is_in_the_image else command.host_path(path)

    def moved(name: str, text: str) -> str:
        kind = path_flag(name)
        return ",".join(map(on_node, paths_in(kind, text))) if kind and kind.use == "reads" else text

    moved_flags = {flag: moved(flag, value) if isinstance(value, str) else value for flag, value in flags.items()}
    return moved_flags, {name: moved(name, value) for name, value in environment.items()}


def problems(flags: Flags, environment: Mapping[str, str], instance: str, in_container: bool) -> list[str]:
    found = []
    for name, value in {**environment, **flags}.items():
        subject = f"llama_args holds {name}" if name in flags else f"llama_env holds {name}"
        if kind := path_flag(name):
            found += [f"{subject}{each}" for each in _path_problems(kind, value, instance, in_container)]
        elif name in ("--tools-runtime", "LLAMA_ARG_TOOLS_RUNTIME") and _needs_a_socket(str(value), environment):
            found.append(f"{subject}, but the server's sandbox lets it reach no container. Use ssh:, or remove it.")
        elif name in flags:  # a flag of a build that is newer than the table of paths
            for path in filter(_is_out_of_sight, _texts(value)):
                found.append(f"llama_args names {path}, which the server's sandbox hides. Put it under /srv or /opt.")
    return found


def warnings(flags: Flags, environment: Mapping[str, str]) -> list[str]:
    """The server runs well without these, and so an inventory that has them is not refused."""
    found = [
        f"llama_args holds {flag}, which has no effect: the server's sandbox lets it raise no priority. Remove it."
        for flag, value in flags.items()
        if _PRIORITY.fullmatch(flag) and value in ("1", "2", "3")
    ]
    for name, value in environment.items():
        if _LOADS_CODE.fullmatch(name) and any(map(_is_out_of_sight, re.split("[: ]", value))):
            found.append(f"llama_env holds {name}, whose file the server's sandbox hides. Put it under /srv or /opt.")
    return found


def _path_problems(kind: PathFlag, value: FlagValue, instance: str, in_container: bool) -> Iterator[str]:
    """Each completes a sentence. None shows the path, as a variable's value is secret."""
    own = CACHE / instance
    for path in paths_in(kind, value):
        if kind.use == "reads" and _is_out_of_sight(path):
            yield ", whose path the server's sandbox hides. Put it under /srv or /opt."
        elif kind.use == "reads" and not path.startswith("/"):
            yield ", whose path is relative, and is not copied to the node. Put it under /srv or /opt there."
        elif kind.use != "reads" and not _is_writable(posixpath.normpath(path), kind, str(own), in_container):
            yield f", but the server's sandbox lets it write only in {own}. Give it {own / kind.example}, or remove it."


def _needs_a_socket(runtime: str, environment: Mapping[str, str]) -> bool:
    is_remote = "DOCKER_HOST" in environment or "CONTAINER_HOST" in environment
    return runtime.startswith(("docker", "podman")) and not is_remote


def _is_writable(path: str, kind: PathFlag, own: str, in_container: bool) -> bool:
    if path == own:
        return kind.use == "fills"
    return path.startswith(f"{own}/") or path in _STREAMS or (f"{path}/".startswith("/dev/shm/") and not in_container)


def _is_out_of_sight(path: str) -> bool:
    return bool(re.match(r"~[\w.-]*/", path)) or is_hidden(path) or path.startswith(_CLOSED)


def _texts(value: FlagValue) -> list[str]:
    if isinstance(value, str):
        return [value]
    return value if isinstance(value, list) else []
