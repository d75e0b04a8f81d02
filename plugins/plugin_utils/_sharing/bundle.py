"""With llama_bundle, the controller is the only origin: what it hands in, and what it lacks."""

from __future__ import annotations

from ...module_utils._base.errors import FleetError
from ...module_utils._base.layout import DataDir
from ...module_utils._contracts.lock import BundleIndex
from ...module_utils._contracts.model import Resolution
from ...module_utils._contracts.recipe import engine_name, handed_source
from ...module_utils._contracts.state import NodeState
from .._settings.assets import Asset
from . import lock
from .rounds import ArtifactRequest

GIVER = "the bundle"
_DOCKER_NAMES = {"x86_64": "amd64", "aarch64": "arm64"}
ARCHITECTURES = tuple(_DOCKER_NAMES.values())


def docker_architecture(state: NodeState) -> str:
    return _DOCKER_NAMES.get(state["hardware"]["architecture"], state["hardware"]["architecture"])


def image_key(digest: str, architecture: str) -> str:
    return f"{digest} {architecture}"


def has_compiled(index: BundleIndex, name: str, locked: str) -> bool:
    return name in index["engines"] and index["engines"][name]["origin"] == locked


def resolution_of(asset: Asset, index: BundleIndex) -> Resolution:
    found = index["models"].get(lock.name_of(asset))
    if not found or (asset.locked and lock.difference(found, asset.locked)):
        raise _lacks(asset.label)
    return found


def supplied(want: ArtifactRequest, index: BundleIndex, state: NodeState) -> ArtifactRequest:
    """The want, with the files that the controller hands to the first node that has no neighbour to copy from."""
    if want["repair"]:
        return {**want, "repair": supplied(want["repair"], index, state)}
    request, data = want["request"], DataDir(want["request"]["data_dir"])
    if want["kind"] == "model":
        files = request["models"][0]["pin"]["resolution"]["files"]
        missing = {str(x["sha256"]) for x in files if request["verify"] or not state["models"].get(x["sha256"] or "")}
        if not missing <= {file["sha256"] for each in index["models"].values() for file in each["files"]}:
            raise _lacks(want["label"])
        return {**want, "bundled": {str(data.handed_in(each)): each for each in missing}, "refusal": "", "packages": []}
    (order,) = request["engines"]
    recipe, locked = order["recipe"], order.get("locked", "")
    if recipe["kind"] == "existing" or not locked:
        return want
    if recipe["kind"] == "image":
        ready = index["images"].get(image_key(locked, docker_architecture(state)))
    else:
        ready = (
            index["engines"][engine_name(recipe)]["file"] if has_compiled(index, engine_name(recipe), locked) else None
        )
    if ready:
        # An image's name does not tell its architecture, so neighbours know it by its archive.
        needs = [ready] if recipe["kind"] == "image" and want["needs"] else want["needs"]
        request = {**request, "engines": [{**order, "bundled": ready}], "pause": []}
        copies = {str(data.handed_in(ready)): ready}
        return {**want, "request": request, "needs": needs, "bundled": copies, "refusal": "", "packages": []}
    if recipe["kind"] == "image" or locked not in index["sources"]:
        raise _lacks(want["label"])
    path = (
        handed_source(recipe, data.cache) if recipe["kind"] == "source" else data.cache / f"{recipe['sha256']}.partial"
    )
    request = {**request, "engines": [{**order, "offline": True}]}
    return {**want, "request": request, "bundled": {str(path): index["sources"][locked]}}


def _lacks(label: str) -> FleetError:
    return FleetError(f"llama_bundle does not hold {label} as the lock names it. Run bundle.yml where it is in reach.")
