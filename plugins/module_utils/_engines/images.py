"""Make Docker hold an image that runs llama-server: from its registry, or from a bundle's archive."""

from __future__ import annotations

from pathlib import Path

from .._base import files, store
from .._base.errors import FleetError
from .._base.layout import DataDir
from .._contracts.jobs import EngineOrder, Report
from .._contracts.recipe import EngineDetails, ImageRecipe, engine_details, loaded_tag
from .._system import docker, launch
from .._transfer.neighbour import Neighbour

ARCHIVE = "image.tar"  # stays in the entry, for the neighbours and for a repair


def provide_image(
    order: EngineOrder, recipe: ImageRecipe, neighbour: Neighbour | None, data: DataDir, entry: Path, report: Report
) -> bool:
    name, pinned = recipe["image"], engine_details(entry)
    if pinned and docker.inspect(pinned["image"]) and store.verify(entry):
        return False
    if pinned and "archive" not in pinned and "bundled" not in order:
        report(f"pulling {name}")
        return docker.obtain(pinned["image"])[1]
    folder = store.draft(entry)
    try:
        details = EngineDetails(recipe=recipe)
        if "bundled" in order:
            if neighbour:
                neighbour.copy_entry(entry.name, folder, report)
            else:
                data.handed_in(order["bundled"]).rename(folder / ARCHIVE)
            report(f"loading {name}")
            image = docker.load(folder / ARCHIVE, loaded_tag(order["locked"]))
            details.update({"image": image, "pulled": True, "archive": order["bundled"]})
        else:
            report(f"pulling {name}")
            details["image"], details["pulled"] = docker.obtain(name, order.get("locked") or pinned.get("origin"))
        details["origin"] = order.get("locked") or details["image"].rpartition("@")[2]
        store.publish(folder, entry, _with_entrypoint(details, order, name, entry))
    finally:
        files.remove(folder)
    return True


def _with_entrypoint(details: EngineDetails, order: EngineOrder, name: str, entry: Path) -> EngineDetails:
    failures = []
    for entrypoint, words in docker.entry_candidates(details["image"]):
        tried: EngineDetails = {**details, "entrypoint": entrypoint, "command": words}
        try:
            tried["version"] = launch.version(launch.command(entry, tried, ["--version"], {}, order["docker_flags"]))
        except FleetError as error:
            failures.append(error)
        else:
            return tried
    raise FleetError(f"The image {name} (llama_image) cannot be used. {failures[0]}")
