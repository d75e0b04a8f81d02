"""The model job: make the store hold every file of a model, and pin what they were."""

from __future__ import annotations

from pathlib import Path

from .._base import files, layout, store
from .._base.layout import DataDir
from .._contracts.jobs import JobSecrets, ModelOrder, Outcome, Report, SupplyRequest
from .._contracts.model import (
    File,
    ModelAccess,
    Pin,
    input_name,
    naming_the_flag,
    origin_files,
    require_file,
    source_of,
)
from .._contracts.originals import originals_of
from .._system.jobs import transfer_reporter
from .._transfer.download import fetch
from .._transfer.headers import read_local
from .._transfer.neighbour import MissedError, Neighbour, visit
from .convert import Converting, Fetch
from .preflight import require_loadable
from .resolve import origin_of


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
                pin, access = order["pin"], secrets["models"][order["asset"]]
                if "loader" in order and not neighbour and not _is_here(pin, data):
                    require_loadable(pin, access, order["loader"], data, report)
                get = from_origin(access, rate, report)
                get = _converting(order, request, secrets, get, report) if "converter" in order else get
                get = _from_neighbour(neighbour, get, report) if neighbour else get
                with naming_the_flag(access):
                    changed |= _provide_model(pin, access, get, request["verify"], data, report)
                checksums += [str(file["sha256"]) for file in pin["resolution"]["files"]]
    except MissedError as error:
        return error.outcome()
    for checksum in checksums if request.get("reserve") else []:
        store.reserve(data.models / checksum)
    return {"changed": changed, "visited": neighbour is not None, "checksums": checksums}


def _is_here(pin: Pin, data: DataDir) -> bool:
    checksum = str(pin["resolution"]["files"][0]["sha256"])
    return (data.models / checksum).exists() or data.handed_in(checksum).exists()


def from_origin(access: ModelAccess, rate: int, report: Report) -> Fetch:
    def get(file: File, partial: Path) -> str:
        origin, token = origin_of(file, access)
        if source_of(file, access)["kind"] == "path":
            require_file(origin, "llama_model")
        return fetch(
            origin,
            partial,
            size=file["size"],
            sha256=file["sha256"],
            token=token,
            progress=transfer_reporter(report, file["name"]),
            gguf=_is_gguf(file),
            rate=rate,
            setting="" if _is_gguf(file) else "llama_model",
        )

    return get


def _is_gguf(file: File) -> bool:
    return file["role"] != "text" and file["name"].endswith(".gguf")


def _converting(
    order: ModelOrder, request: SupplyRequest, secrets: JobSecrets, otherwise: Fetch, report: Report
) -> Fetch:
    pin, converter, data = order["pin"], order["converter"], DataDir(request["data_dir"])

    def get_input(file: File, path: Path) -> str:
        given = data.handed_in(input_name(file))
        if not given.exists():
            return otherwise(file, path)
        path.parent.mkdir(exist_ok=True)
        given.replace(path)
        return input_name(file)

    def get(file: File, partial: Path) -> str:
        if file["role"] == "mmproj":
            return otherwise(file, partial)
        conversion, url = pin["resolution"]["conversion"], secrets["engines"][converter["instance"]]["url"]
        for each in conversion["inputs"]:  # before anything is installed for them
            if each["revision"] is None and not data.handed_in(input_name(each)).exists():
                require_file(each["location"], "llama_model")
        return Converting(conversion, converter, url, request["limits"]["jobs"], get_input, data, report).make(
            file, partial
        )

    return get


def _from_neighbour(neighbour: Neighbour, otherwise: Fetch, report: Report) -> Fetch:
    def get(file: File, partial: Path) -> str:
        if not neighbour.offers(file["sha256"]):  # a projector on this node's own disk
            return otherwise(file, partial)
        if converter := neighbour.converter_of(str(file["sha256"])):
            file["converter"] = converter
        progress = transfer_reporter(report, f"{file['name']} from {neighbour.name}")
        return neighbour.fetch(str(file["sha256"]), file["size"], partial, progress, _is_gguf(file))

    return get


def _provide_model(pin: Pin, access: ModelAccess, get: Fetch, verify: bool, data: DataDir, report: Report) -> bool:
    changed, resolution = False, pin["resolution"]
    originals = pin["originals"] = {path: store.original_stamp(path) for path in _paths_on_node(pin, access)}
    for file in resolution["files"]:
        if file["sha256"] and not verify and store.is_untouched(data.models / file["sha256"]):
            continue
        # A file with no checksum yet is known by where it comes from.
        identity = file["sha256"] or files.digest([pin["name"], file, originals.get(file["location"])])
        with files.lock(identity):
            changed |= _provide_file(file, pin, access, get, data, identity, report)
    if "conversion" in resolution:
        made = data.models / str(resolution["files"][0]["sha256"]) / "data.gguf"
        converted, resolution["files"][0]["size"] = read_local(made)
        resolution["header"] = converted.header
    files.save(layout.pin_file(pin["name"]), pin)
    return changed


def _paths_on_node(pin: Pin, access: ModelAccess) -> list[str]:
    """The node comes first for any path that is not relative, so a file that appears here later counts too."""
    paths = []
    for file in origin_files(pin["resolution"]):
        source = source_of(file, access)
        if source["kind"] == "path" and not source["path"].startswith("."):
            paths.append(file["location"])
    return paths


def _provide_file(
    file: File, pin: Pin, access: ModelAccess, get: Fetch, data: DataDir, identity: str, report: Report
) -> bool:
    """Complete the file's size and checksum, and return whether it had to be fetched."""
    if file["sha256"] and _is_stored(data.models / file["sha256"], file["name"], report):
        return False
    partial = data.cache / f"{identity}.partial"
    partial.parent.mkdir(parents=True, exist_ok=True)
    given = data.handed_in(identity)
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
        originals = originals_of(file, pin, source_of(file, access))
        details = {"name": file["name"], "converter": file.get("converter"), "originals": originals}
        store.publish(folder, entry, details, {"data.gguf": checksum})
    return True


def _is_stored(entry: Path, name: str, report: Report) -> bool:
    if not entry.exists():
        return False
    report(f"verifying {name}")
    return store.verify(entry)
