"""The user's own files on the controller: models, side files, llama.cpp's source, the lock and the bundle."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from ...module_utils._base import files, store
from ...module_utils._base.errors import FleetError
from ...module_utils._contracts.model import File, Pin, Source, is_path, origin_files, source_of
from ...module_utils._contracts.originals import Original, OwnCopy, is_git_clone, is_stored_copy, named_path
from .._plan.hosts import Node
from .._resolve.files import require_lock_for_bundle, with_lock, with_unusable_lock
from .._settings.assets import Asset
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
    in_folder = _located(named_path(file, source["path"], is_in_folder=True), base)
    return in_folder if _is_file(in_folder) else _located(named_path(file, source["path"], is_in_folder=False), base)


def _located(path: str, base: Path) -> str:
    return str(base / os.path.expanduser(path))  # noqa: PTH111 (Path's raises for no such user)


def _is_file(path: str) -> bool:
    return os.access(path, os.R_OK) and Path(path).is_file()


def checksum(path: str) -> str:
    """A file is read only if this controller has not seen it with the stamp that it has now."""
    real = Path(path).resolve()
    stamp = store.stamp(real)
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    note = Path(cache, "llamafleet/checksums", f"{files.digest(str(real), 32)}.json")

    def noted_or_read() -> str:
        with contextlib.suppress(OSError, FleetError):
            if (known := files.load(note)) and known["stamp"] == stamp:
                return str(known["sha256"])
        found = files.sha256_of(real)
        with contextlib.suppress(OSError):  # a home that cannot be written costs only time
            files.save(note, {"stamp": stamp, "sha256": found}, 0o600)
        return found

    return scratch.once(["checksum", str(real), stamp], noted_or_read)


def with_own_files(node: Node, places: Places, playbook: Playbook) -> Node:
    """A lock or a bundle that cannot be used is a mistake of the node's settings."""
    try:
        _forget_replaced(node, places.base)
        find_originals(node.state["own_copies"], node.settings, places)
        node = replace(node, source_archives=_source_archives(node, places.base))
        node = with_lock(node, None if playbook.writes_lock else places.lock())
        if node.settings.bundle and playbook.takes_from_bundle:
            require_lock_for_bundle(node)
            return replace(node, bundle=Bundle(places.located(node.settings.bundle)).index())
    except FleetError as error:
        return with_unusable_lock(node, str(error))
    return node


def _forget_replaced(node: Node, base: Path) -> None:
    """Drop the pins of files that have other bytes now. One that is gone stays as it was deployed."""
    assets = [asset for server in node.settings.instances for asset in server.assets if asset.names_a_path]
    by_pin = {pins.name_of(asset): asset for asset in assets}

    def is_current(pin: Pin) -> bool:
        return pin["name"] not in by_pin or not _is_replaced(pin, by_pin[pin["name"]], base)

    node.state["pins"] = list(filter(is_current, node.state["pins"]))
    for release in filter(None, (found["release"] for found in node.state["instances"].values())):
        release["pin_outdated"] = release["pin_outdated"] or not is_current(release["pin"])
        release["side_pins"] = list(filter(is_current, release["side_pins"]))


def _is_replaced(pin: Pin, asset: Asset, base: Path) -> bool:
    """The node answers for the files that it has itself."""
    if not pin["resolution"].get("on_controller"):
        return False
    for file in origin_files(pin["resolution"]):
        source = source_of(file, asset.access)
        if source["kind"] == "path" and file["sha256"] and not pin["originals"].get(file["location"]):
            path = path_of(file, source, base)
            if _is_file(path) and checksum(path) != file["sha256"]:
                return True
    return False


def _source_archives(node: Node, base: Path) -> dict[str, str]:
    found = {}
    for url in filter(is_path, (server.source_url for server in node.settings.instances)):
        on_node, here = node.state["installed"].get(url), _located(url, base)
        if on_node or _is_file(here):
            found[url] = f"sha256:{on_node or checksum(here)}"
    return found


def find_originals(copies: Iterable[OwnCopy], settings: NodeSettings, places: Places) -> None:
    """Mark the copies that this controller could give the node again, from its own files or from the bundle."""

    def has(original: Original) -> bool:
        if not original["paths"]:  # an archive whose origin was not recorded
            named = [server.archive_url for server in settings.instances if server.archive_sha256 == original["sha256"]]
            return any(not is_path(url) for url in named)
        paths = [_located(path, places.base) for path in original["paths"]]
        if any(map(is_git_clone, paths)):
            return True
        if not original["sha256"]:
            return False
        if settings.bundle:
            paths.append(str(Bundle(places.located(settings.bundle)).path(original["sha256"])))
        own = [path for path in paths if _is_file(path) and not is_stored_copy(os.path.realpath(path))]
        return any(checksum(path) == original["sha256"] for path in own)

    for copy in copies:
        copy["has_original"] = copy["has_original"] or any(all(map(has, source)) for source in copy["sources"])
