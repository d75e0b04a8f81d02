"""The files that the collection puts on a node: the agent and the units."""

from __future__ import annotations

import functools
import hashlib
import io
import zipfile
from typing import Any

from ...module_utils._base import layout
from .._settings.role_data import COLLECTION, ROLES, UNITS

TUNING_UNIT = str(ROLES / "tuning/files/llamafleet-tuning.service")
PATHS = [str(layout.AGENT), *(str(layout.UNITS / name) for name in UNITS)]


@functools.cache
def _zipped_sources() -> bytes:
    folder = COLLECTION / "plugins/module_utils"
    sources = {f"llamafleet/{path.relative_to(folder)}": path.read_bytes() for path in sorted(folder.rglob("*.py"))}
    sources["llamafleet/__init__.py"] = b""
    sources["__main__.py"] = b"from llamafleet._operations.agent import main\n\nmain()\n"
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as zipped:
        for name, source in sources.items():
            # No date and no compression: every controller makes the same bytes.
            zipped.writestr(zipfile.ZipInfo(name), source)
    return archive.getvalue()


def agent(python: str) -> bytes:
    return f"#!{python} -I\n".encode() + _zipped_sources()


def has_agent(state: dict[str, Any]) -> bool:
    return bool(state["installed"][str(layout.AGENT)] == hashlib.sha256(agent(state["python"])).hexdigest())


def outdated_units(state: dict[str, Any]) -> list[str]:
    checksums = {name: hashlib.sha256(text.encode()).hexdigest() for name, text in UNITS.items()}
    return [name for name, checksum in checksums.items() if state["installed"][str(layout.UNITS / name)] != checksum]


def needs_trial(unit: str, state: dict[str, Any]) -> bool:
    """The server's unit is common to all releases, so a bad one would break the way back too."""
    replaces = unit == layout.UNIT_TEMPLATE and state["installed"][str(layout.UNITS / unit)]
    return bool(replaces) and unit in outdated_units(state) and any(x["release"] for x in state["instances"].values())
