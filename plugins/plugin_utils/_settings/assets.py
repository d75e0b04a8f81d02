"""A model or a side file, as the settings ask for it. Each is looked up, pinned, fetched and shared on its own."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from ...module_utils._contracts.lock import LockedFiles
from ...module_utils._contracts.model import SIDE_FLAGS, ModelAccess, describe
from . import drafts
from .side_files import SideFile


@dataclass(frozen=True)
class Asset:
    instance: str
    role: str  # model, or a side file's folder in the release
    access: ModelAccess
    sha256: str = ""
    update: bool = False
    locked: LockedFiles | None = None
    folder: str = ""  # of its model, in the release of a router

    @property
    def place(self) -> str:
        return self.folder + ("" if self.role == "model" else self.role)

    @property
    def key(self) -> str:
        return f"{self.instance}/{self.place}" if self.place else self.instance

    @property
    def label(self) -> str:
        return describe(self.access["model"])

    @property
    def drafters(self) -> list[str]:
        """The kinds that a model is to bring along from its repository."""
        return self.access.get("drafters", []) if self.role == "model" else []

    @property
    def without_drafter(self) -> Asset:
        """It has the same files, if the model's own layers draft."""
        if self.drafters != ["mtp"]:
            return self
        return replace(self, access={**self.access, "drafters": []})

    @property
    def names_a_path(self) -> bool:
        sources = (self.access["model"], self.access["mmproj"])
        return any(isinstance(source, dict) and source["kind"] == "path" for source in sources)


def assets_of(instance: str, settings: Mapping[str, Any], side_files: list[SideFile]) -> list[Asset]:
    """The model comes first."""
    if not settings["model"]:
        return []
    access = ModelAccess(
        model=settings["model"],
        mmproj=settings["mmproj"],
        endpoint=settings["hf_endpoint"],
        token=settings["hf_token"] or None,
        convert=settings["convert"],
    )
    of_model = access.copy()
    is_open = access["model"]["kind"] == "hub" and "--model-draft" not in settings["args"]
    if is_open and (kinds := drafts.kinds_of(settings["args"])):
        of_model["drafters"] = kinds
    assets = [Asset(instance, "model", of_model, settings["model_sha256"], settings["update_model"])]
    for role, flag, source, drafters in side_files:
        own: ModelAccess = {**access, "model": source, "mmproj": None, "role": SIDE_FLAGS[flag], "flag": flag}
        if drafters:
            own["drafters"] = drafters
        assets.append(Asset(instance, role, own, update=settings["update_model"]))
    return assets
