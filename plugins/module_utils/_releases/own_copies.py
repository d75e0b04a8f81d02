"""The one rule for deleting from the store, for pruning and uninstall alike: only what we made, and can get again.

A download can be fetched again. Anything else needs its original, and only the controller can see its own files.
"""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Collection, Iterable, Iterator, cast

from .._base import files, layout, store
from .._base.layout import DataDir, Instance
from .._contracts.model import Pin, is_path, stored_pins
from .._contracts.originals import Original, OwnCopy, is_git_clone, is_stored_copy, originals_of
from .._contracts.recipe import EngineDetails
from .._engines.existing import fingerprint
from .release import Release

ENTRY = r"((source|archive|existing|image)(-[\w.-]+)?-[0-9a-f]{12}|[0-9a-f]{64})"


def only_copies(copies: Iterable[OwnCopy], expendable: Collection[str]) -> list[OwnCopy]:
    """The entries that must stay. `expendable` are those that the controller has, or that the user has given up."""
    return [copy for copy in copies if not copy["has_original"] and copy["entry"] not in expendable]


def data_dirs(*more: DataDir) -> list[DataDir]:
    """Every llama_data_dir that a release names, or in which a copy was left behind."""
    paths = {release.spec["data_dir"] for release in _releases()} | {str(data.path) for data in more}
    paths.update(str(files.target_of(link)) for link in layout.FORMER_DATA_DIRS.glob("[!.]*"))
    return [DataDir(path) for path in sorted(paths)]


def entries_in(folder: Path) -> list[Path]:
    """A folder of the user's own may be named like a checksum, but has no manifest of ours."""
    return [path for path in sorted(folder.glob("*")) if re.fullmatch(ENTRY, path.name) and store.manifest(path)]


def survey(folders: Iterable[DataDir]) -> list[OwnCopy]:
    releases = _releases()
    used = {entry for release in releases for entry in [release.engine, *release.models]}
    pins = [*filter(None, stored_pins().values()), *(pin for release in releases for pin in _pins_of(release))]
    copies = []
    for data in folders:
        found = [_engine(entry) for entry in entries_in(data.engines)]
        found += [_model(entry, pins) for entry in entries_in(data.models)]
        for copy in filter(None, found):
            entry = Path(copy["entry"])
            copy["in_use"] = entry in used or (layout.RESERVED / entry.name).exists()
            copies.append(copy)
    return copies


def _releases() -> list[Release]:
    paths = [path for instance in Instance.all() for path in instance.releases.glob("[!.]*")]
    return list(filter(None, map(Release.at, paths)))


def _pins_of(release: Release) -> Iterator[Pin]:
    if "pin" in release.manifest:
        yield release.manifest["pin"]
        yield from release.manifest["side_pins"].values()


def _model(entry: Path, pins: list[Pin]) -> OwnCopy | None:
    """The same bytes may have come in several ways. One of whose origin nothing is known stays."""
    manifest = dict(store.manifest(entry) or {})
    sources = [cast("list[Original]", manifest["originals"])] if "originals" in manifest else []
    for pin in pins:
        sources += [originals_of(file, pin) for file in pin["resolution"]["files"] if file["sha256"] == entry.name]
    if sources and not any(sources):
        return None
    sources = list(filter(None, sources))  # a user who turns to a file of their own may do so as the download has gone
    name = str(manifest["name"])
    label = sources[0][0]["paths"][0] if sources and len(sources[0]) == 1 else name
    return {**_copy(entry, label, sources), "is_text": not name.endswith(".gguf")}


def _engine(entry: Path) -> OwnCopy | None:
    manifest = store.manifest(entry)
    details = cast(EngineDetails, manifest)
    if not manifest or not manifest["files"]:  # it only points to a program or an image
        return None
    recipe, originals = details["recipe"], details.get("originals")
    if recipe["kind"] == "existing":
        is_there = fingerprint(recipe["path"]) == recipe["fingerprint"]
        return {**_copy(entry, recipe["path"], []), "has_original": is_there}
    if originals is None and recipe["kind"] == "archive":  # it may have been a file of the user's
        return _copy(entry, "a llama.cpp archive", [[Original(paths=[], stamp=None, sha256=recipe["sha256"])]])
    if originals is None and recipe["kind"] == "source" and is_path(recipe["source"]):
        originals = [Original(paths=[recipe["source"]], stamp=None, sha256=None)]
    return _copy(entry, f"llama.cpp from {originals[0]['paths'][0]}", [originals]) if originals else None


def _copy(entry: Path, label: str, sources: list[list[Original]]) -> OwnCopy:
    manifest = store.manifest(entry)
    stamps = [file["stamp"] for file in manifest["files"].values()] if manifest else []
    return OwnCopy(
        entry=str(entry),
        label=label,
        size=sum(stamp[1] for stamp in stamps if stamp),
        is_text=False,
        in_use=False,
        sources=[source for index, source in enumerate(sources) if source not in sources[:index]],
        has_original=any(all(map(_is_here, source)) for source in sources),
    )


def _is_here(original: Original) -> bool:
    if not original["paths"]:
        return False
    path = original["paths"][-1]
    real = os.path.realpath(path)
    if not path.startswith("/") or is_stored_copy(real) or layout.is_in_an_instance(real):
        return False
    if original["stamp"] is None:
        return is_git_clone(real)
    return store.is_unchanged(path, original["stamp"])
