"""What a lock's entries are called, what they hold, and how a run keeps to them."""

from __future__ import annotations

import copy
from dataclasses import replace
from urllib.parse import urlsplit

from ...module_utils._base.errors import FleetError
from ...module_utils._base.files import digest
from ...module_utils._contracts.lock import LOCK_FILE, Lock, LockedFiles
from ...module_utils._contracts.model import File, ModelAccess, Resolution, Source, describe
from ...module_utils._contracts.recipe import Recipe, without_logins
from .._settings.assets import Asset
from .._settings.typed import NodeSettings, ServerSettings


def name_of(asset: Asset) -> str:
    mmproj, name = asset.access["mmproj"], _source_name(asset.access["model"])
    if asset.role != "model" or mmproj == "auto":
        return name
    return f"{name} with {_source_name(mmproj)}" if isinstance(mmproj, dict) else f"{name} without a projector"


def _source_name(source: Source) -> str:
    """A query may be secret. It counts only where it, and not the path, chooses the file."""
    link = urlsplit(source["url"] if source["kind"] == "url" else "")
    is_chosen_by_query = link.query and not link.path.endswith((".gguf", ".jinja", ".gbnf", ".json"))
    return describe(source) + (f" ({digest(link.query, 6)})" if is_chosen_by_query else "")


def section_of(asset: Asset, lock: Lock) -> dict[str, LockedFiles]:
    return lock["models"] if asset.role == "model" else lock["side_files"]


def engine_entry(server: ServerSettings, recipe: Recipe | None, lock: Lock) -> tuple[dict[str, str], str] | None:
    """The section and the name. An existing engine has none. Only a default image needs the recipe."""
    if server.runtime == "docker":
        return lock["images"], recipe["image"] if recipe and recipe["kind"] == "image" else server.image
    if server.runtime != "native" or server.engine == "existing":
        return None
    if server.engine == "archive":
        return lock["engines"], f"archive {server.archive_sha256[:12]}"
    return lock["engines"], f"{without_logins(server.source_url)} {server.version}"


def with_locked_assets(settings: NodeSettings, lock: Lock) -> NodeSettings:
    def locked(server: ServerSettings) -> ServerSettings:
        return replace(server, assets=[replace(x, locked=section_of(x, lock).get(name_of(x))) for x in server.assets])

    return replace(settings, instances=list(map(locked, settings.instances)))


def entry_of(resolution: Resolution) -> LockedFiles:
    files, entry = resolution["files"], LockedFiles()
    if revision := files[0]["revision"]:
        entry["revision"] = revision
    if (projector_revision := files[-1]["revision"]) and projector_revision != revision:
        entry["projector_revision"] = projector_revision
    if known := _checksums(files):
        entry["files"] = known
    if "conversion" in resolution:
        entry["converted_from"] = _checksums(resolution["conversion"]["inputs"])
    if converter := files[0].get("converter"):
        entry["converter"] = converter
    return entry


def _checksums(files: list[File]) -> dict[str, str]:
    return {file["name"]: file["sha256"] for file in files if file["sha256"]}


def difference(resolution: Resolution, locked: LockedFiles) -> str | None:
    """The name of a file that is not the lock's. A checksum that is not known yet is checked when it is fetched."""
    files, wanted = resolution["files"], locked.get("files", {})
    if "conversion" in resolution and not (files[0]["sha256"] and files[0]["name"] in wanted):
        inputs, sources = resolution["conversion"]["inputs"], locked.get("converted_from", {})
        if files[0]["revision"] != locked.get("revision"):
            return files[0]["name"]
        # On the Hub, the revision vouches for the small files too.
        listed = [file for file in inputs if file["name"] in sources or not file["revision"]]
        others = {name: checksum for name, checksum in wanted.items() if name != files[0]["name"]}
        return _odd_one(listed, sources) or _odd_one(files[1:], others)
    return _odd_one(files, wanted)


def _odd_one(files: list[File], checksums: dict[str, str]) -> str | None:
    names = {file["name"] for file in files} ^ set(checksums)
    return min(names or [x["name"] for x in files if x["sha256"] not in (None, checksums[x["name"]])], default=None)


def at_locked_revisions(access: ModelAccess, locked: LockedFiles) -> ModelAccess:
    model, mmproj = access["model"], access["mmproj"]
    if model["kind"] == "hub":
        model = {**model, "revision": locked.get("revision", model["revision"])}
    if isinstance(mmproj, dict) and mmproj["kind"] == "hub":
        mmproj = {**mmproj, "revision": locked.get("projector_revision") or locked.get("revision", mmproj["revision"])}
    return {**access, "model": model, "mmproj": mmproj}


def obeyed(resolution: Resolution, asset: Asset) -> Resolution:
    """The resolution with the lock's checksums, which every download and conversion must then have."""
    if not (locked := asset.locked):
        return resolution
    if odd := difference(resolution, locked):
        raise FleetError(f"{odd} is not the file that the lock has for {asset.label}. {how_to_move(name_of(asset))}")
    resolution = copy.deepcopy(resolution)
    for file in resolution["files"]:
        file["sha256"] = locked.get("files", {}).get(file["name"], file["sha256"])
    for file in resolution["conversion"]["inputs"] if "conversion" in resolution else []:
        file["sha256"] = locked.get("converted_from", {}).get(file["name"], file["sha256"])
    if "converter" in locked:
        resolution["files"][0]["converter"] = locked["converter"]
    return resolution


def how_to_move(name: str) -> str:
    return f"""To accept other bytes than {LOCK_FILE} names, run lock.yml with -e "llama_update_lock='{name}'"."""


def not_covered(name: str) -> str:
    return f"{LOCK_FILE} has no entry for {name}. Run lock.yml to add it."
