"""The disks under the collection's folders: whether they are mounted, and whether they are full."""

from __future__ import annotations

import os
import re
import shutil
import time
from pathlib import Path
from typing import Collection

from .._base import files, layout
from .._base.sizes import MIB
from .._contracts.state import Disk
from . import services

LEAST_FREE = 8 * MIB  # for releases, units and the agent. Engines and models are checked by their own size
# systemd's own view, as a hook may have a namespace that later mounts do not reach.
MOUNTS, FSTAB = Path("/proc/1/mounts"), Path("/etc/fstab")


def remember_mount(data_dir: str) -> None:
    """A disk that was mounted by hand is in no fstab, so its absence could not be told later."""
    known, mount = _known(), _mount_of(data_dir, _points(MOUNTS))
    if known.get(data_dir, "/") != mount:
        files.save(layout.MOUNTS, {"mounts": {**known, data_dir: mount}})


def missing_mount(data_dir: str) -> str | None:
    """The disk that the folder belongs on, if it is not mounted. Files would then land on the disk beneath."""
    expected = _known().get(data_dir) or _mount_of(data_dir, _points(FSTAB))
    return None if expected == "/" or expected in _points(MOUNTS) else expected


def wait_for_mount(data_dir: str) -> None:
    if mount := missing_mount(data_dir):
        services.log(f"waiting for {mount} to be mounted")
    while missing_mount(data_dir):
        time.sleep(1)


def full_disks(*more: Path) -> list[str]:
    """The mount points of those that hold the collection's small files, or `more`, and have no room."""
    full = [folder for folder in _own_folders(*more) if free_space(folder) < LEAST_FREE]
    return sorted({_mount_of(str(folder), _points(MOUNTS)) for folder in full})


def usage(*more: Path) -> list[Disk]:
    """Of each disk that holds the collection's small files, or `more`."""
    points = _points(MOUNTS)
    by_mount = {_mount_of(str(folder), points): folder for folder in _own_folders(*more)}
    measured = {mount: shutil.disk_usage(_nearest_existing(folder)) for mount, folder in sorted(by_mount.items())}
    return [Disk(mount=mount, free=found.free, size=found.total) for mount, found in measured.items()]


def free_space(folder: Path) -> int:
    """For a folder that does not exist yet, the space where it would be."""
    return shutil.disk_usage(_nearest_existing(folder)).free


def _own_folders(*more: Path) -> list[Path]:
    return [layout.STATE, layout.UNITS, layout.AGENTS, layout.RUN, *more]


def _nearest_existing(folder: Path) -> Path:
    return next(path for path in (folder, *folder.parents) if os.access(path, os.F_OK))


def _known() -> dict[str, str]:
    return dict((files.load(layout.MOUNTS) or {}).get("mounts", {}))


def _mount_of(folder: str, points: Collection[str]) -> str:
    path = Path(folder).resolve()
    return next((str(each) for each in (path, *path.parents) if str(each) in points), "/")


def _points(table: Path) -> set[str]:
    rows = [line.split() for line in table.read_text(errors="replace").splitlines()] if table.exists() else []
    points = (row[1] for row in rows if len(row) > 1 and not row[0].startswith("#"))
    return {re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), point).rstrip("/") or "/" for point in points}
