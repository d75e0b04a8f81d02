"""The user's own files on the controller: models, side files, the lock and the bundle."""

from __future__ import annotations

import os
import re
from dataclasses import replace
from pathlib import Path

from ...module_utils._base import files
from ...module_utils._base.errors import FleetError
from ...module_utils._contracts.model import File, Pin, Source, origin_files
from ...module_utils._contracts.state import NodeState
from .._plan.hosts import Node
from .._resolve.files import require_lock_for_bundle, with_lock, with_unusable_lock
from .._settings.typed import NodeSettings
from .._sharing import pins
from . import scratch
from .bundle_folder import Bundle
from .places import Places
from .playbooks import Playbook


def path_of(file: File, source: Source, base: Path) -> str:
    """Where a resolved file is today. The controller that resolved it may have been another."""
    if source["kind"] != "path":
        return file["location"]
    named = base / os.path.expanduser(source["path"])  # noqa: PTH111 (Path's raises for no such user)
    folder = Path(re.sub(r":\w+$", "", str(named)))
    return str(folder / file["name"] if folder.is_dir() else named.with_name(Path(file["location"]).name))


def checksum(path: str) -> str:
    return scratch.once(["checksum", path, Path(path).stat().st_mtime_ns], lambda: files.sha256_of(Path(path)))


def with_own_files(node: Node, places: Places, playbook: Playbook) -> Node:
    """A lock or a bundle that cannot be used is a mistake of the node's settings."""
    try:
        if not node.settings.bundle or playbook.writes_lock:
            _forget_edited(node.settings, node.state, places.base)
        node = with_lock(node, None if playbook.writes_lock else places.lock())
        if node.settings.bundle and playbook.takes_from_bundle:
            require_lock_for_bundle(node)
            return replace(node, bundle=Bundle(places.located(node.settings.bundle)).index())
    except FleetError as error:
        return with_unusable_lock(node, str(error))
    return node


def _forget_edited(settings: NodeSettings, state: NodeState, base: Path) -> None:
    """Drop the pins of side files that have other bytes now. One that is gone stays as it was deployed."""
    assets = [asset for server in settings.instances for asset in server.assets if asset.role != "model"]
    sources = {pins.name_of(asset): asset.access["model"] for asset in assets if asset.names_a_path}

    def is_current(pin: Pin) -> bool:
        if pin["name"] not in sources or not pin["resolution"].get("on_controller"):
            return True
        known = {path_of(x, sources[pin["name"]], base): x["sha256"] for x in origin_files(pin["resolution"])}
        return all(checksum(path) == sha256 for path, sha256 in known.items() if os.access(path, os.R_OK))

    state["pins"] = list(filter(is_current, state["pins"]))
    for release in filter(None, (found["release"] for found in state["instances"].values())):
        release["side_pins"] = list(filter(is_current, release["side_pins"]))
