"""Use a llama-server that is already on the node. The original is never altered."""

from __future__ import annotations

import os
import re
import shutil
from pathlib import Path

from .._base import files
from .._base.layout import is_hidden
from .._contracts.recipe import engine_details
from .._system.process import attempt


def fingerprint(path: str) -> str | None:
    """Changes when the executable does, or the libraries of llama.cpp beside it. None if there is no executable."""
    executable = Path(os.path.realpath(path))
    if not executable.is_file() or not os.access(executable, os.X_OK):
        return None
    statuses = [(file.name, file.stat()) for file in [executable, *_neighbours(executable)]]
    return files.digest([str(executable), [(name, each.st_size, each.st_mtime_ns) for name, each in statuses]])


def adopt(path: str, folder: Path) -> str:
    """Return the executable to run: the original, or the name of a copy in `folder` if the unit cannot see that."""
    executable = Path(os.path.realpath(path))
    linked = re.findall(r"=> (/.+) \(0x", attempt(["ldd", str(executable)]).stdout)
    # A copy in /usr/local/bin still loads its libraries from the home directory that it was built in.
    hidden = [Path(each) for each in linked if is_hidden(each) or is_hidden(os.path.realpath(each))]
    if not hidden and not is_hidden(str(executable)):
        return str(executable)
    libraries = [*_neighbours(executable), *hidden]
    libraries += executable.parent.glob("*rpc-server")
    for name, original in {"llama-server": executable, **{each.name: each for each in libraries}}.items():
        shutil.copyfile(original, folder / name)
        (folder / name).chmod(0o755)
    return "llama-server"


def quantizer_of(engine: Path) -> Path | None:
    return _beside_server(engine, "llama-quantize")


def worker_of(engine: Path) -> Path | None:
    return _beside_server(engine, "ggml-rpc-server") or _beside_server(engine, "rpc-server")


def _beside_server(engine: Path, name: str) -> Path | None:
    executable = engine_details(engine).get("executable")
    path = (engine / executable).with_name(name) if executable else None
    return path if path and path.is_file() else None


def _neighbours(executable: Path) -> list[Path]:
    found = executable.parent.glob("lib*.so*")
    return sorted(each for each in found if each.name.startswith(("libggml", "libllama", "libmtmd")) and each.is_file())
