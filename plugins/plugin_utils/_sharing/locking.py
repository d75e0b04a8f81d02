"""What lock.yml writes for an entry. What the fleet runs comes first, so that locking changes nothing."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from ...module_utils._contracts.lock import LockedFiles
from ...module_utils._contracts.model import Pin, Resolution, checksums_of
from ...module_utils._contracts.recipe import Recipe, engine_name
from ...module_utils._contracts.state import NodeState
from .._settings.assets import Asset
from .._settings.typed import ServerSettings
from . import lock, pins


def is_to_move(name: str, update_model: bool, update_lock: Collection[str]) -> bool:
    return update_model or "all" in update_lock or name in update_lock


def verdict(old: object, new: object, moves: bool) -> str:
    if old == new:
        return "kept"
    if not old:
        return "added"
    return "moved" if moves else "completed"


def running_origin(recipe: Recipe, states: Iterable[NodeState]) -> str | None:
    """The commit, checksum or digest that most nodes have for this engine."""
    name = engine_name(recipe)
    origins = Counter(state["engine_facts"][name]["origin"] for state in states if name in state["engine_facts"])
    return next((origin for origin, _count in origins.most_common() if origin), None)


def named_origin(server: ServerSettings, entry_name: str) -> str | None:
    """Where the settings themselves say which bytes they mean."""
    if server.runtime == "docker":
        return entry_name.partition("@")[2] or None
    return f"sha256:{server.archive_sha256}" if server.engine == "archive" else None


def running_files(asset: Asset, state: NodeState | None, fleet_pins: Sequence[Pin]) -> Resolution | None:
    pin = pins.find(asset, None, fleet_pins) or (pins.find(asset, state) if state else None)
    return pin["resolution"] if pin and all(checksums_of(pin)) else None


def completed(old: LockedFiles, running: Resolution | None) -> LockedFiles:
    """An entry that was written before its conversion gains the result."""
    if running is None or "converted_from" not in old or "converter" in old:
        return old
    result = lock.entry_of(running)
    return {**result, **old, "files": result["files"]}


def moved(old: LockedFiles | None, resolution: Resolution) -> LockedFiles:
    """The same safetensors keep the result that they had."""
    new = lock.entry_of(resolution)
    if not old or "converted_from" not in old or "converted_from" not in new:
        return new
    has_same_inputs = old["converted_from"].items() <= new["converted_from"].items()
    return old if has_same_inputs and old.get("revision") == new.get("revision") else new
