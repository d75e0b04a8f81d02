"""Make Docker hold an image that runs llama-server: from its registry, or from a bundle's archive."""

from __future__ import annotations

from pathlib import Path

from .._base import files, store
from .._base.diagnosis import explain
from .._base.errors import FleetError, OtherBytesError
from .._base.layout import DataDir
from .._contracts.jobs import EngineOrder, Report
from .._contracts.recipe import EngineDetails, ImageRecipe, engine_details, loaded_tag, repository_of
from .._system import docker, launch
from .._system.process import attempt, last_lines
from .._transfer.neighbour import Neighbour
from .version import version_of

ARCHIVE = "image.tar"  # stays in the entry, for the neighbours and for a repair


def provide_image(
    order: EngineOrder, recipe: ImageRecipe, neighbour: Neighbour | None, data: DataDir, entry: Path, report: Report
) -> bool:
    name, pinned = recipe["image"], engine_details(entry)
    if pinned and docker.inspect(pinned["image"]) and store.verify(entry):
        return False
    if pinned and "archive" not in pinned and "bundled" not in order:
        report(f"pulling {name}")
        return _obtain(pinned["image"])[1]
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
            details["image"], details["pulled"] = _obtain(name, order.get("locked") or pinned.get("origin"))
        details["origin"] = order.get("locked") or details["image"].rpartition("@")[2]
        store.publish(folder, entry, _with_entrypoint(details, order, name, entry))
    finally:
        files.remove(folder)
    return True


def _obtain(image: str, digest: str | None = None) -> tuple[str, bool]:
    """Return the image's lasting name, and whether it had to be pulled. With a digest, the tag does not count."""
    found = docker.inspect(image)
    if digest and (found or {}).get("Id") != digest:  # the digest of an image that was built here is its id
        image = f"{repository_of(image)}@{digest}"
        found = docker.inspect(image)
    missing = found is None
    if found is None:
        pull = attempt([docker.executable(), "pull", "--quiet", image], timeout=4 * 3600)
        found = docker.inspect(image)
        if found is None:
            advice = explain(pull.stdout) or "Check llama_image, and `docker login` as root for a private registry."
            failure = OtherBytesError if digest else FleetError
            raise failure(f"Cannot pull {image}: {last_lines(pull.stdout, 3)}\n{advice}")
    # An image that was built or loaded here has no digest from a registry, but its id is one too.
    return next(iter(found.get("RepoDigests") or []), found["Id"]), missing


def _with_entrypoint(details: EngineDetails, order: EngineOrder, name: str, entry: Path) -> EngineDetails:
    failures = []
    for entrypoint, words in docker.entry_candidates(details["image"]):
        tried: EngineDetails = {**details, "entrypoint": entrypoint, "command": words}
        try:
            tried["version"] = version_of(launch.command(entry, tried, ["--version"], {}, order["docker_flags"]))
        except FleetError as error:
            failures.append(error)
        else:
            return tried
    raise FleetError(f"The image {name} (llama_image) cannot be used. {failures[0]}")
