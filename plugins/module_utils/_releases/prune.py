"""Remove what no current or previous release uses. Only files that the collection created are removed."""

from __future__ import annotations

import re
import time
from pathlib import Path
from typing import Iterable, Iterator

from .._base import files, layout, store
from .._base.layout import DataDir, Instance
from .._contracts.model import stored_pins
from .._contracts.recipe import engine_details, loaded_tag
from .._system import docker, services
from .._system.jobs import Job
from . import agents
from .release import Release

_ENTRY = r"((source|archive|existing|image)(-[\w.-]+)?-[0-9a-f]{12}|[0-9a-f]{64})"
_LEFTOVER = re.compile(rf"\.{_ENTRY}\.(draft|replaced)")
RESERVED_DAYS = 30


def prune(leaving: list[Instance]) -> None:
    """The caller holds the switch's lock."""
    folders = data_dirs()
    for instance in leaving:
        remove_instance(instance)
    if any(Job.any_running(kind) for kind in ("engine", "image", "model", "release")):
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
    names = {entry.name for entry in entries}
    spared = {*last_copies(), *_still_reserved()}
    for data in folders:
        stored = [*entries_in(data.engines), *entries_in(data.models)]
        remove_entries([each for each in stored if each not in entries and each.name not in spared])
        for path in cached_in(data):
            if str(data.path) not in in_use or ".partial" in path.name:
                files.remove(path)
    for path, pin in stored_pins().items():
        if not pin or not all(file["sha256"] in names | spared for file in pin["resolution"]["files"]):
            path.unlink()
    agents.remove_unused()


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
        manifest = engine_details(entry)
        files.remove(entry if _LEFTOVER.fullmatch(entry.name) else store.set_aside(entry))
        if (
            manifest.get("pulled")
            and manifest["recipe"]["kind"] == "image"
            and manifest["image"] not in _images_in_use()
        ):
            tag = loaded_tag(manifest["origin"]) if "archive" in manifest else manifest["recipe"]["image"]
            docker.remove_image(tag, manifest["image"])


def remove_instance(instance: Instance) -> None:
    services.supervisor.stop(instance.unit)
    services.supervisor.disable(instance.unit)
    services.supervisor.forget_failure(instance.unit)
    fences = [instance.fence.parent] if instance.is_worker else []
    for path in (instance.home, instance.run, layout.CACHE / instance.name, *fences):
        files.remove(path)


def _still_reserved() -> Iterator[str]:
    """A reservation ends when a current release uses its entry, or when it has waited too long."""
    current = filter(None, (Release.at(instance.current) for instance in Instance.all()))
    used = {entry.name for release in current for entry in [release.engine, *release.models]}
    for path in layout.RESERVED.glob("[!.]*"):
        if path.name in used or time.time() - path.stat().st_mtime > RESERVED_DAYS * 86400:
            path.unlink()
        else:
            yield path.name


def last_copies() -> Iterator[str | None]:
    """The models that came from a user's own file, which is no longer there."""
    for pin in filter(None, stored_pins().values()):
        if not all(map(store.original_stamp, pin["originals"])):
            yield from (file["sha256"] for file in pin["resolution"]["files"])


def _images_in_use() -> set[str | None]:
    """Two tags can name one image."""
    engines = [entry for data in data_dirs() for entry in entries_in(data.engines)]
    return {engine_details(entry).get("image") for entry in engines}
