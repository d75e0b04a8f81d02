"""A pin records what a model's name turned out to mean, so that later runs need no network and fetch nothing new."""

from __future__ import annotations

from typing import Any

from ...module_utils._base.files import digest
from ...module_utils._contracts.model import HubSource, Projector, Resolution, Source
from .._settings.reader import ServerSettings

Pin = dict[str, Any]


def find(server: ServerSettings, state: dict[str, Any]) -> Pin | None:
    for pin in _candidates(server, state):
        if pin["name"] == _name(server):
            return {key: value for key, value in pin.items() if key != "outdated"}
    return None


def sources_to_resolve(server: ServerSettings, state: dict[str, Any]) -> tuple[Source, Projector]:
    """Another choice of projector does not move the model to a newer revision."""
    model, mmproj = server.model, server.mmproj
    sibling = next(iter(_candidates(server, state)), None)
    if sibling and model["kind"] == "hub":
        commit = sibling["resolution"]["files"][0]["revision"]
        if isinstance(mmproj, dict) and mmproj["kind"] == "hub" and _tree(mmproj) == _tree(model):
            mmproj = {**mmproj, "revision": commit}
        model = {**model, "revision": commit}
    return model, mmproj


def is_recorded(pin: Pin, server: ServerSettings, state: dict[str, Any]) -> bool:
    """A pin can be new although its files are not: another spelling, or a commit that changed something else."""
    if pin == find(server, state):
        return True
    return any((each["name"], each["resolution"]) == (pin["name"], pin["resolution"]) for each in state["pins"])


def make(server: ServerSettings, resolution: Resolution) -> Pin:
    return {"name": _name(server), "resolution": resolution, "originals": {}}


def _tree(source: HubSource) -> tuple[str, str]:
    return source["repo"], source["revision"]


def _name(server: ServerSettings) -> str:
    return f"{digest(server.model)}-{digest(server.mmproj, 6)}"


def _candidates(server: ServerSettings, state: dict[str, Any]) -> list[Pin]:
    """The serving release's pin comes first: an update that failed its trial does not count."""
    if server.update_model:
        return []
    release = state["instances"][server.name]["release"]
    return [
        pin
        for pin in [*([release["pin"]] if release else []), *state["pins"]]
        if pin["name"].startswith(digest(server.model))
        and not pin["outdated"]
        and server.model_sha256 in ("", pin["resolution"]["files"][0]["sha256"])
    ]
