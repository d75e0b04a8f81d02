"""Images: pulled once, and from then on named by digest."""

from __future__ import annotations

import json
import re
import shutil
from pathlib import Path, PurePosixPath
from typing import Any, List, Optional, Tuple

from .._base.errors import FleetError
from .._contracts.state import CONTAINER_TOOLKIT, DockerState
from .process import PATH, attempt, last_lines

# The image's entrypoint, and the words that it needs before the server's flags.
Entry = Tuple[Optional[str], List[str]]
_IS_SERVER: Entry = (None, [])
_NAMES_SERVER: list[Entry] = [(None, ["llama-server"]), ("/app/llama-server", [])]


def executable() -> str:
    return shutil.which("docker", path=PATH) or "docker"


def status(has_nvidia_gpu: bool) -> DockerState:
    installed, fields = executable() != "docker", "--format=containers={{.ContainersRunning}} {{json .Runtimes}}"
    info = attempt([executable(), "info", fields], 30) if installed else None
    told = info.stdout if info and info.returncode == 0 else ""
    containers, has_runtime = re.search(r"containers=(\d+)", told), '"nvidia"' in told
    must_ask = has_nvidia_gpu and not has_runtime
    return {
        "installed": installed,
        "running": "runc" in told,
        "nvidia_runtime": has_runtime,
        "containers": int(containers[1]) if containers else 0,
        "toolkit_offered": not must_ask or _may_offer_toolkit(),
    }


def _may_offer_toolkit() -> bool:
    """With a source that apt cannot read, only the installation can tell."""
    shown = attempt(["apt-cache", "show", CONTAINER_TOOLKIT], 60, {"PATH": PATH}).stdout
    return "Version:" in shown or "could not be" in shown


def inspect(image: str) -> Any:
    """Docker's JSON about an image, or None if it has none of that name."""
    result = attempt([executable(), "image", "inspect", "--format={{json .}}", image], 30)
    return None if result.returncode else json.loads(result.stdout.strip().splitlines()[-1])


def load(archive: Path, tag: str) -> str:
    """Return the id of the image that has this tag in the archive."""
    loaded = attempt([executable(), "load", "--quiet", f"--input={archive}"], timeout=4 * 3600)
    found = inspect(tag)
    if loaded.returncode or found is None:
        raise FleetError(f"Docker cannot load the bundle's image: {last_lines(loaded.stdout, 3)}")
    return str(found["Id"])


def entry_candidates(image: str) -> list[Entry]:
    """Upstream's images run llama-server themselves; NVIDIA's take it as their command."""
    entrypoint = ((inspect(image) or {}).get("Config") or {}).get("Entrypoint") or [""]
    return [_IS_SERVER] if PurePosixPath(entrypoint[-1]).name == "llama-server" else list(_NAMES_SERVER)


def remove_container(name: str) -> None:
    attempt([executable(), "rm", "--force", name], 60)


def remove_image(*names: str) -> None:
    """Without --force, Docker keeps an image that any container uses."""
    for name in names:
        attempt([executable(), "rmi", name], 120)
