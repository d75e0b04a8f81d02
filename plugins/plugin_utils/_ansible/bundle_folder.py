"""The folder that llama_bundle names: an index, and files that are named by their checksums."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import cast

from ...module_utils._base import files
from ...module_utils._base.errors import FleetError
from ...module_utils._contracts.lock import BundleIndex
from . import scratch


class Bundle:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._index = folder / "index.json"

    def index(self) -> BundleIndex:
        from ...module_utils._migration import format_1

        if not self.folder.is_dir():
            raise FleetError(f"llama_bundle is {self.folder}, which is no folder. Correct it, or run bundle.yml.")
        found = files.load(self._index)
        if not found or not all(isinstance(found.get(key), dict) for key in BundleIndex.__annotations__):
            raise FleetError(
                f"llama_bundle is {self.folder}, which has no usable index.json. Run bundle.yml to fill it."
            )
        found["models"] = {name: format_1.read_resolution(model, self.path) for name, model in found["models"].items()}
        return cast(BundleIndex, found)

    def known(self) -> BundleIndex:
        """For bundle.yml. A damaged index starts anew, and the files that are there are found again."""
        files.load(self._index)  # a newer format is left as it is
        try:
            return self.index()
        except FleetError:
            return BundleIndex(models={}, sources={}, engines={}, images={})

    @contextlib.contextmanager
    def changing(self) -> Iterator[BundleIndex]:
        index = self.known()
        yield index
        files.save(self._index, index)

    def path(self, checksum: str) -> Path:
        if not re.fullmatch("[0-9a-f]{64}", checksum):
            raise FleetError(f"{self._index} is damaged. Delete it, and run bundle.yml.")
        return self.folder / "files" / checksum

    def partial(self, name: str) -> Path:
        (self.folder / "files").mkdir(parents=True, exist_ok=True)
        return self.folder / "files" / f"{name}.partial"

    def holds(self, checksum: str | None) -> bool:
        """Each file is read once in a run."""
        if not checksum or not (path := self.path(checksum)).is_file():
            return False
        return scratch.once([str(path), path.stat().st_mtime_ns], lambda: files.sha256_of(path)) == checksum

    def verified(self, checksum: str, label: str) -> Path:
        if not self.holds(checksum):
            raise FleetError(f"{self.path(checksum)}, for {label}, is missing or damaged. Run bundle.yml to repair it.")
        return self.path(checksum)

    def adopt(self, partial: Path, checksum: str | None = None) -> str:
        """Publish a finished file, whose checksum is given if it has just been read."""
        known = checksum or files.sha256_of(partial)
        files.sync(partial)
        path = partial.replace(self.path(known))
        scratch.once([str(path), path.stat().st_mtime_ns], lambda: known)
        return known
