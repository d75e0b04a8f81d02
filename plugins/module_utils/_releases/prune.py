"""Remove what no current or previous release uses. Only names of our own making are ever touched."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Iterable, Iterator

from .._base import files, layout, store
from .._base.layout import DataDir, Instance
from .._system import docker
from .._system.jobs import Job
from .._system.process import attempt
from .release import Release

_ENTRY = r"((source|archive|existing|image)(-[\w.-]+)?-[0-9a-f]{12}|[0-9a-f]{64})"
_LEFTOVER = re.compile(rf"\.{_ENTRY}\.(draft|replaced)")


def prune(leaving: list[Instance]) -> None:
    """The caller holds the switch's lock."""
    folders = data_dirs()
    for instance in leaving:
        remove_instance(instance)
    if any(Job.any_running(kind) for kind in ("engine", "model", "release")):
        return  # another run is staging, and will prune when it has switched
    kept = []
    for instance in Instance.all():
        links = [instance.current, instance.previous, instance.rejected, instance.active]
        used = {files.target_of(link) for link in links}
        kept += [release for release in map(Release.at, links) if release]
        for path in instance.releases.glob("*"):
            if path not in used:
                files.remove(path)
    entries = {entry for release in kept for entry in [release.engine, *release.models]}
    in_use = {release.spec["data_dir"] for release in kept}
    entries |= {data.models / checksum for data in folders for checksum in _last_copies()}
    for data in folders:
        remove_entries([each for each in [*entries_in(data.engines), *entries_in(data.models)] if each not in entries])
        for path in cached_in(data):
            if str(data.path) not in in_use or ".partial" in path.name:
                files.remove(path)
    checksums = {entry.name for entry in entries}
    for path in layout.STATE.glob("pins/*.json"):
        pin = files.load(path)
        if not pin or not all(file["sha256"] in checksums for file in pin["resolution"]["files"]):
            path.unlink()


def data_dirs() -> list[DataDir]:
    """Every llama_data_dir that a release names."""
    releases = [Release.at(path) for instance in Instance.all() for path in instance.releases.glob("[!.]*")]
    return [DataDir(path) for path in sorted({release.spec["data_dir"] for release in releases if release})]


def entries_in(folder: Path) -> list[Path]:
    """A folder of the user's own may be named like a checksum, but has no manifest of ours."""
    found = sorted(folder.glob("*"))
    return [x for x in found if _LEFTOVER.fullmatch(x.name) or (re.fullmatch(_ENTRY, x.name) and store.manifest(x))]


def cached_in(data: DataDir) -> list[Path]:
    return sorted(data.cache.glob("*"))


def remove_entries(entries: Iterable[Path]) -> None:
    for entry in entries:
        manifest = store.manifest(entry) or {}
        files.remove(entry)
        if manifest.get("pulled") and manifest["image"] not in _images_in_use():
            docker.remove_image(manifest["recipe"]["image"], manifest["image"])


def remove_instance(instance: Instance) -> None:
    attempt(["systemctl", "stop", instance.unit], timeout=None)
    attempt(["systemctl", "disable", instance.unit])
    attempt(["systemctl", "reset-failed", instance.unit])
    for path in (instance.home, instance.run, layout.CACHE / instance.name):
        files.remove(path)


def _last_copies() -> Iterator[str]:
    """The models that came from a user's own file, which is no longer there."""
    for pin in filter(None, map(files.load, layout.STATE.glob("pins/*.json"))):
        if not all(map(store.original_stamp, pin["originals"])):
            yield from (file["sha256"] for file in pin["resolution"]["files"])


def _images_in_use() -> set[str | None]:
    """Two tags can name one image."""
    engines = [entry for data in data_dirs() for entry in entries_in(data.engines)]
    return {(store.manifest(entry) or {}).get("image") for entry in engines}
