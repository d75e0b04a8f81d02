"""The model job: make the store hold every file of a model, and pin what they were."""

from __future__ import annotations

from pathlib import Path
from typing import Callable

from .._base import files, layout, store
from .._base.layout import DataDir
from .._contracts.jobs import JobSecrets, Outcome, Report, SupplyRequest
from .._contracts.model import File, ModelAccess, Pin, Source, require_file
from .._system.jobs import transfer_reporter
from .._transfer.download import fetch
from .._transfer.neighbour import MissedError, Neighbour, visit
from .preflight import require_loadable
from .resolve import locate

Fetch = Callable[[File, Path], str]


def provide_models(request: SupplyRequest, secrets: JobSecrets, report: Report) -> Outcome:
    data, rate = DataDir(request["data_dir"]), request.get("limits", {}).get("rate", 0)
    data.create()
    if request.get("only_verify"):
        for file in (file for order in request["models"] for file in order["pin"]["resolution"]["files"]):
            report(f"verifying {file['name']}")
            if not store.verify_alone(data.models / str(file["sha256"])):
                return {"changed": False, "damaged": True}
    changed, checksums = False, []
    try:
        with visit(secrets.get("ticket"), rate) as neighbour:
            for order in request["models"]:
                pin, access = order["pin"], secrets["models"][order["instance"]]
                if "loader" in order and not neighbour and not _is_here(pin, data):
                    require_loadable(pin, access, order["loader"], data, report)
                get = from_origin(access, rate, report)
                get = _from_neighbour(neighbour, get, report) if neighbour else get
                changed |= _provide_model(pin, access, get, request["verify"], data, report)
                checksums += [str(file["sha256"]) for file in pin["resolution"]["files"]]
    except MissedError as error:
        return error.outcome()
    for checksum in checksums if request.get("reserve") else []:
        store.reserve(data.models / checksum)
    return {"changed": changed, "visited": neighbour is not None, "checksums": checksums}


def _is_here(pin: Pin, data: DataDir) -> bool:
    checksum = str(pin["resolution"]["files"][0]["sha256"])
    return (data.models / checksum).exists() or handed_in(checksum, data.cache).exists()


def from_origin(access: ModelAccess, rate: int, report: Report) -> Fetch:
    def get(file: File, partial: Path) -> str:
        source = source_of(file, access)
        origin, token = locate(source, file, access["endpoint"]), access["token"] if source["kind"] == "hub" else None
        if source["kind"] == "path":
            require_file(origin, "llama_model")
        progress = transfer_reporter(report, file["name"])
        return fetch(
            origin, partial, size=file["size"], sha256=file["sha256"], token=token, progress=progress, rate=rate
        )

    return get


def handed_in(checksum: str, cache: Path) -> Path:
    """Where the controller leaves a file for a node that cannot get it."""
    return cache / f"{checksum}.handed.partial"


def source_of(file: File, access: ModelAccess) -> Source:
    mmproj = access["mmproj"]
    return mmproj if file["role"] == "mmproj" and isinstance(mmproj, dict) else access["model"]


def _from_neighbour(neighbour: Neighbour, otherwise: Fetch, report: Report) -> Fetch:
    def get(file: File, partial: Path) -> str:
        if not neighbour.offers(file["sha256"]):  # a projector on this node's own disk
            return otherwise(file, partial)
        progress = transfer_reporter(report, f"{file['name']} from {neighbour.name}")
        return neighbour.fetch(str(file["sha256"]), file["size"], partial, progress, gguf=True)

    return get


def _provide_model(pin: Pin, access: ModelAccess, get: Fetch, verify: bool, data: DataDir, report: Report) -> bool:
    changed, originals = False, {}
    for file in pin["resolution"]["files"]:
        if source_of(file, access)["kind"] == "path" and not pin["resolution"].get("on_controller"):
            originals[file["location"]] = store.original_stamp(file["location"])
        if file["sha256"] and not verify and store.is_untouched(data.models / file["sha256"]):
            continue
        # A file with no checksum yet is known by where it comes from.
        identity = file["sha256"] or files.digest([pin["name"], file, originals.get(file["location"])])
        with files.lock(identity):
            changed |= _provide_file(file, get, data, identity, report)
    files.save(layout.pin_file(pin["name"]), {**pin, "originals": originals})
    return changed


def _provide_file(file: File, get: Fetch, data: DataDir, identity: str, report: Report) -> bool:
    """Complete the file's size and checksum, and return whether it had to be fetched."""
    if file["sha256"] and _is_stored(data.models / file["sha256"], file["name"], report):
        return False
    partial = data.cache / f"{identity}.partial"
    partial.parent.mkdir(parents=True, exist_ok=True)
    given = handed_in(identity, data.cache)
    if given.exists() and files.sha256_of(given) == identity:
        checksum = identity
        given.replace(partial)
    else:
        files.remove(given)
        checksum = get(file, partial)
    file["sha256"], file["size"] = checksum, partial.stat().st_size
    entry = data.models / checksum
    with files.lock(f"publish-{checksum}"):
        if store.is_untouched(entry):  # the same bytes, from another source
            partial.unlink()
            return False
        folder = store.draft(entry)
        partial.chmod(0o644)
        partial.rename(folder / "data.gguf")
        store.publish(folder, entry, {"name": file["name"]}, {"data.gguf": checksum})
    return True


def _is_stored(entry: Path, name: str, report: Report) -> bool:
    if not entry.exists():
        return False
    report(f"verifying {name}")
    return store.verify(entry)
