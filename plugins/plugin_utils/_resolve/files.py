"""Which bytes each model and side file means: a pin of the node or the fleet, the lock, the bundle or a look-up."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from ...module_utils._base.errors import FleetError
from ...module_utils._contracts.lock import LOCK_FILE, Lock
from ...module_utils._contracts.model import ModelAccess, Pin, checksums_of, sources_of
from .._plan.hosts import Node
from .._settings.assets import Asset
from .._settings.typed import Mistake, ServerSettings
from .._sharing import bundle, lock, pins
from .._sharing.lock_file import pins_anything
from .._sharing.rounds import NodeStore, common_pins
from .._sharing.store import pins_of
from .fleet import Purpose


def with_lock(node: Node, found: Lock | None) -> Node:
    if found is None:
        return node
    node = replace(node, calibrations=found.get("calibrations", {}))
    if not pins_anything(found):
        return node
    return replace(node, lock=found, settings=lock.with_locked_assets(node.settings, found))


def require_lock_for_bundle(node: Node) -> None:
    if not node.lock:
        raise FleetError(f"llama_bundle needs the {LOCK_FILE} that it was filled by. Restore that, or run lock.yml.")


def with_unusable_lock(node: Node, reason: str) -> Node:
    """With no assets, nothing is looked up for a run that is refused anyway."""
    servers = [replace(server, assets=[]) for server in node.settings.instances]
    mistakes = [*node.mistakes, Mistake("llama_lock", reason)]
    return replace(node, settings=replace(node.settings, instances=servers), lock=None, mistakes=mistakes)


def fleet_pins(nodes: Iterable[Node], earlier: Iterable[NodeStore]) -> list[Pin]:
    """Of the nodes as they were read, so that the look-up and the plan see the same ones."""
    known = [pin for store in earlier for pin in store["pins"]]
    for node in nodes:
        known += pins_of(node.settings, node.state)
    return common_pins(known)


def copies_from_the_controller(nodes: Iterable[Node]) -> list[Pin]:
    """The pins of the controller's files that some node serves. Those of replaced files have been dropped."""
    served = []
    for node in nodes:
        for release in node.releases_in_use.values():
            served += release["side_pins"] if release["pin_outdated"] else [release["pin"], *release["side_pins"]]
    return [pin for pin in served if pin["resolution"].get("on_controller")]


def assets_of(server: ServerSettings, node: Node) -> list[Asset]:
    if not node.scope.needs_models:
        return []
    if "service" in node.scope.roles:
        return server.assets
    # A later play may still put a side file in its place.
    return [asset for asset in server.assets if asset.role == "model" or not asset.names_a_path]


def to_look_up(node: Node, known: Sequence[Pin] = ()) -> list[tuple[Asset, ModelAccess]]:
    return [
        (asset, pins.access_for_look_up(asset, node.state, known))
        for server in node.settings.instances
        for asset in assets_of(server, node)
        if _may_look_up(asset, node) and not pins.find(asset, node.state, known)
    ]


def _may_look_up(asset: Asset, node: Node) -> bool:
    """The plan refuses what the lock lacks. With a bundle, only a look-up that asks no server is made."""
    if node.lock and not asset.locked:
        return False
    if not node.settings.bundle:
        return True
    needs_base_model = asset.access.get("role") == "lora" and "converted_from" in (asset.locked or {})
    return not needs_base_model and all(source["kind"] == "path" for source in sources_of(asset.access))


def pin_of(asset: Asset, node: Node, known: Sequence[Pin], purpose: Purpose, copies: Sequence[Pin] = ()) -> Pin | None:
    """None where only a look-up could tell, and the playbook makes none."""
    if node.lock and not asset.locked:
        raise FleetError(lock.not_covered(lock.name_of(asset)))
    if node.lock and asset.update:
        raise FleetError(
            f"{LOCK_FILE} decides the revisions. "
            "Run lock.yml with llama_update_lock, and site.yml without llama_update_model."
        )
    if pin := pins.find(asset, node.state, known):
        return pin
    found = node.lookups.get(asset.key)
    if isinstance(found, str):
        if pin := _only_copy(asset, copies):  # the original is gone, and a neighbour can give it
            return pin
        raise FleetError(found)
    pin = pins.make(asset, found) if found else None  # it refuses a file that is not the lock's, with a bundle too
    if node.bundle:
        return pins.make(asset, bundle.resolution_of(asset, node.bundle))
    if pin:
        return pin
    if purpose == "inspect":
        return None
    raise FleetError(f"{asset.label} was not looked up, as the node that had it has left the run. Run this again.")


def _only_copy(asset: Asset, copies: Sequence[Pin]) -> Pin | None:
    """None if the nodes serve different versions of it."""
    versions = {tuple(checksums_of(pin)) for pin in copies if pin["name"] == pins.name_of(asset)}
    return pins.find(asset, None, copies) if len(versions) == 1 else None
