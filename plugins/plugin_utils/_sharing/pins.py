"""Finding the pin that an instance's model already has, on the node or on another."""

from __future__ import annotations

from collections.abc import Sequence

from ...module_utils._base.files import digest
from ...module_utils._contracts.model import HubSource, ModelAccess, Pin, Resolution
from ...module_utils._contracts.state import NodeState
from .._settings.reader import NodeSettings, ServerSettings
from .._settings.secrets import model_access


def find(server: ServerSettings, state: NodeState, others: Sequence[Pin] = ()) -> Pin | None:
    name = _name(server)
    return next((pin for pin in _candidates(server, state, others) if pin["name"] == name), None)


def to_look_up(settings: NodeSettings, state: NodeState, others: Sequence[Pin] = ()) -> dict[str, ModelAccess]:
    """The models that have no pin, by instance."""
    return {
        server.name: _keeping_the_revision(model_access(server, server.model), _candidates(server, state, others))
        for server in settings.instances
        if server.model and not find(server, state, others)
    }


def is_recorded(pin: Pin, server: ServerSettings, state: NodeState) -> bool:
    """A pin can be new although its files are not: another spelling, or a commit that changed something else."""
    if pin == find(server, state):
        return True
    return any((each["name"], each["resolution"]) == (pin["name"], pin["resolution"]) for each in state["pins"])


def make(server: ServerSettings, resolution: Resolution) -> Pin:
    return {"name": _name(server), "resolution": resolution, "originals": {}}


def _keeping_the_revision(access: ModelAccess, siblings: list[Pin]) -> ModelAccess:
    """Another choice of projector does not move the model to a newer revision."""
    model, mmproj = access["model"], access["mmproj"]
    if not siblings or model["kind"] != "hub":
        return access
    commit = str(siblings[0]["resolution"]["files"][0]["revision"])
    if isinstance(mmproj, dict) and mmproj["kind"] == "hub" and _tree(mmproj) == _tree(model):
        mmproj = {**mmproj, "revision": commit}
    model = {**model, "revision": commit}
    return {**access, "model": model, "mmproj": mmproj}


def _tree(source: HubSource) -> tuple[str, str]:
    return source["repo"], source["revision"]


def _name(server: ServerSettings) -> str:
    return f"{digest(server.model)}-{digest(server.mmproj, 6)}"


def _candidates(server: ServerSettings, state: NodeState, others: Sequence[Pin]) -> list[Pin]:
    """The serving release's pin comes first: an update that failed its trial does not count."""
    if server.update_model:
        return []
    release, model = state["instances"][server.name]["release"], digest(server.model)
    serving = [release["pin"]] if release and not release["pin_outdated"] else []
    return [
        pin
        for pin in [*serving, *state["pins"], *others]
        if pin["name"].startswith(model) and server.model_sha256 in ("", pin["resolution"]["files"][0]["sha256"])
    ]
