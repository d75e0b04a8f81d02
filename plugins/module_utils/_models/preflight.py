"""Ask the engine whether it can load a model, before that is downloaded."""

from __future__ import annotations

import re
import tempfile
from pathlib import Path

from .._base import layout
from .._base.diagnosis import explain
from .._base.errors import FleetError
from .._base.layout import DataDir
from .._base.sizes import MIB
from .._contracts.jobs import Loader, Report
from .._contracts.model import ModelAccess, Pin
from .._contracts.recipe import engine_details, engine_name
from .._system import launch
from .._transfer.headers import write_skeleton
from .resolve import locate

WORTH_ASKING = 64 * MIB
# So a router asks a child what a model needs. The child reads no weights, and opens no port.
_MEASURE = {"LLAMA_SERVER_ROUTER_PORT": "1", "LLAMA_SERVER_CHILD_ROLE": "measure"}
_CAN_MEASURE = "--models-memory-margin"


def require_loadable(pin: Pin, access: ModelAccess, loader: Loader, data: DataDir, report: Report) -> None:
    """Only a clear no refuses. Whatever else goes wrong is left for the download or the trial to find."""
    parts = [file for file in pin["resolution"]["files"] if file["role"] == "model"]
    sizes, source, engine = (
        [x["size"] or 0 for x in parts],
        access["model"],
        data.engines / engine_name(loader["recipe"]),
    )
    manifest = engine_details(engine)
    if source["kind"] == "path" or not manifest or not all(sizes) or sum(sizes) < WORTH_ASKING:
        return
    if _CAN_MEASURE not in launch.command(engine, manifest, ["--help"], loader["environment"]).attempt().stdout:
        return
    report(f"asking llama.cpp whether it can load {parts[0]['name']}")
    # In memory, where a hole is sure to take no room.
    with tempfile.TemporaryDirectory(dir=layout.RUN) as folder:
        Path(folder).chmod(0o755)
        for file, size in zip(parts, sizes):
            url, path = locate(source, file, access["endpoint"]), Path(folder, file["name"])
            try:
                write_skeleton(url, access["token"] if source["kind"] == "hub" else None, size, path)
            except FleetError:
                return
            path.chmod(0o644)
        arguments = ["--model", f"{folder}/{parts[0]['name']}", "--device", "none", "--verbose", *loader["arguments"]]
        environment = {**loader["environment"], **_MEASURE}
        output = launch.command(engine, manifest, arguments, environment, mounts=[folder]).attempt().stdout
    if cause := re.search(r"error loading model: (.+)", output):
        raise FleetError(
            f"This llama.cpp cannot load {parts[0]['name']}, so it was not downloaded:\n  {cause[1][:300]}\n"
            f"{explain(cause[1]) or 'Set another llama_version or llama_model.'} "
            "To try anyway, set llama_force=architecture."
        )
