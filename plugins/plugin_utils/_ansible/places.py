"""Where the user's own files are on the controller: the lock file, a bundle, and all that starts with ./."""

from __future__ import annotations

from pathlib import Path

from ...module_utils._base import files
from ...module_utils._base.errors import FleetError
from ...module_utils._contracts.lock import LOCK_FILE, Lock
from .._settings.typed import Values
from .._sharing import lock_file
from . import scratch
from .inventory import is_read_as_inventory
from .variables import plain

_NAMES = (LOCK_FILE, f".{LOCK_FILE}")


class Places:
    def __init__(self, variables: Values, lock_setting: str) -> None:
        self._setting = lock_setting
        self._sources = plain(variables["ansible_inventory_sources"])
        # AWX writes the inventory into a folder of its own, and runs in the project.
        self._in_awx = "awx_job_id" in variables
        self._start = Path.cwd() if self._in_awx else Path(variables.get("inventory_dir") or ".").absolute()

    @property
    def base(self) -> Path:
        """Where a relative path starts."""
        lock = self.lock_path() if self._in_awx else None
        return lock.parent if lock else self._start

    def located(self, setting: str) -> Path:
        return self.base / Path(setting).expanduser()

    def lock_path(self) -> Path | None:
        """It need not exist."""
        if self._setting:
            return None if self._setting.lower() == "none" else self._start / Path(self._setting).expanduser()
        found = scratch.once(["locks"], self._in_project) if self._in_awx else []
        if len(found) > 1:
            listed = ", ".join(str(each.relative_to(self._start)) for each in found)
            raise FleetError(f"The project has several lock files: {listed}. Set llama_lock to one of them.")
        usual, hidden = (self._start / name for name in _NAMES)
        found += filter(Path.exists, (usual, hidden))
        return found[0] if found else hidden if self.is_read_as_inventory(usual) else usual

    def lock(self) -> Lock | None:
        path = self.lock_path()
        if path is None or not (self._setting or path.exists()):
            return None
        try:
            return scratch.once(
                [str(path), path.stat().st_mtime_ns],
                lambda: lock_file.parse(path.read_text("utf-8", "replace"), str(path)),
            )
        except OSError as error:
            raise FleetError(f"Cannot read {path}: {error.strerror}. Check llama_lock, or run lock.yml.") from None

    def is_read_as_inventory(self, path: Path) -> bool:
        return is_read_as_inventory(path, self._sources)

    def _in_project(self) -> list[Path]:
        return sorted(path for depth in range(4) for name in _NAMES for path in self._start.glob("*/" * depth + name))


def write_lock(path: Path, text: str) -> None:
    try:
        files.write(path, text)
    except OSError as error:
        raise FleetError(f"Cannot write {path} ({error.strerror}). Set llama_lock to another file.") from None
