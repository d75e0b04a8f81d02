"""For nodes that cannot reach a download source: the controller downloads the file, or uses a local one."""

from __future__ import annotations

import os
import tarfile
from pathlib import Path
from typing import NamedTuple

from ...module_utils._base import files
from ...module_utils._base.errors import FleetError
from ...module_utils._base.layout import DataDir
from ...module_utils._contracts.jobs import JobSecrets, Report
from ...module_utils._contracts.model import File, ModelAccess, PathSource, Resolution, Source, is_path, require_file
from ...module_utils._engines import checkout
from ...module_utils._models import provide
from ...module_utils._models.resolve import resolve as resolve_here
from ...module_utils._transfer.archive import fetch_archive
from .._sharing.rounds import Want
from .._sharing.stock import needs_of
from . import scratch


class Parcel(NamedTuple):
    files: list[dict[str, str]]  # the src and dest of each copy
    checksums: dict[str, str]  # of a model's files, by need


def resolve(access: ModelAccess, sha256: str | None, base: Path) -> Resolution:
    model, mmproj = _located(access["model"], base), access["mmproj"]
    located = _located(mmproj, base) if isinstance(mmproj, dict) else mmproj
    resolution = resolve_here({**access, "model": model, "mmproj": located}, sha256)
    for file in resolution["files"]:
        if is_path(file["location"]):
            # Neighbours know a file by its checksum.
            file["sha256"] = _checksum(file["location"], file["sha256"])
            resolution["on_controller"] = True
    return resolution


def pack(want: Want, secrets: JobSecrets, base: Path, report: Report) -> Parcel:
    """Each file is fetched once, however many nodes ask. `base` is where relative paths start."""
    request = want["request"]
    cache, rate = DataDir(request["data_dir"]).cache, request["limits"]["rate"]
    if want["kind"] == "model":
        (model,) = request["models"]
        parcel, access = Parcel([], {}), secrets["models"][model["instance"]]
        for file, need in zip(model["pin"]["resolution"]["files"], needs_of(model["pin"])):
            if need in want["needs"] or not want["needs"]:
                path, parcel.checksums[need] = _model_file(file, need, access, base, rate, report)
                parcel.files.append({"src": path, "dest": str(provide.handed_in(parcel.checksums[need], cache))})
        return parcel

    (order,) = request["engines"]
    recipe, url = order["recipe"], _absolute(secrets["engines"][order["instance"]]["url"], base)
    if recipe["kind"] == "source":
        path = scratch.once(["source", url, recipe["version"]], lambda: _source(url, recipe["version"], report))
        return Parcel([{"src": path, "dest": str(checkout.handed_in(recipe, cache))}], {})
    if recipe["kind"] != "archive":
        return Parcel([], {})
    path = scratch.once([recipe], lambda: str(fetch_archive(recipe, url, scratch.path("archives"), report, rate)))
    return Parcel([{"src": path, "dest": str(cache / Path(path).name)}], {})


def _model_file(file: File, need: str, access: ModelAccess, base: Path, rate: int, report: Report) -> list[str]:
    """Its path on the controller, and its checksum."""
    source = _located(provide.source_of(file, access), base)
    if source["kind"] == "path":
        path = Path(source["path"]).with_name(Path(file["location"]).name)
        require_file(str(path), "llama_model")
        return [str(path), _checksum(str(path), file["sha256"])]
    path = scratch.path("model", need)
    return [str(path), scratch.once([need], lambda: provide.from_origin(access, rate, report)(file, path))]


def _checksum(path: str, expected: str | None) -> str:
    found = scratch.once(["checksum", path], lambda: files.sha256_of(Path(path)))
    if expected not in (None, found):
        raise FleetError(
            f"{path} has SHA-256 {found}, not {expected}. Correct llama_model_sha256, "
            "or set llama_update_model=true if the file was replaced on purpose."
        )
    return found


def _source(url: str, version: str, report: Report) -> str:
    if is_path(url) and Path(url).is_file():
        return url
    report(f"fetching llama.cpp {version}")
    folder = scratch.path("source", url, version)
    files.remove(folder)
    checkout.check_out(url, version, folder)
    with tarfile.open(f"{folder}.tar.gz", "w:gz", compresslevel=1) as tar:
        tar.add(folder, "llama.cpp")
    return f"{folder}.tar.gz"


def _located(source: Source, base: Path) -> Source:
    return PathSource(kind="path", path=_absolute(source["path"], base)) if source["kind"] == "path" else source


def _absolute(location: str, base: Path) -> str:
    return os.fspath(base.absolute() / location) if is_path(location) else location
