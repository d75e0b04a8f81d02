"""The files that the collection puts on a node: the agent and the units."""

from __future__ import annotations

import functools
import hashlib
import io
import zipfile
from pathlib import Path

from ...module_utils._base import layout
from ...module_utils._contracts.state import AgentState, NodeState, ReleaseState, agent_name
from .._settings.role_data import COLLECTION, UNITS
from .result import AgentWork

UNIT_PATHS = [str(layout.UNITS / name) for name in UNITS]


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


@functools.cache
def _checksum(python: str) -> str:
    return hashlib.sha256(agent(python)).hexdigest()


# On a node with a Python in the usual place. Worked out once for the whole run: Ansible's workers inherit it.
USUAL_CHECKSUM = _checksum("/usr/bin/python3")
USUAL_AGENT = layout.AGENTS / agent_name(USUAL_CHECKSUM)


def agent_path(agents: AgentState) -> Path:
    """Where this version of the agent belongs on the node."""
    return layout.AGENTS / agent_name(_checksum(agents["python"]))


def needs_new_agent(release: ReleaseState, agents: AgentState) -> bool:
    """Whether a server must restart for this version of the collection."""
    return release["agent"] != agent_path(agents).name


def share_work(agents: AgentState) -> AgentWork | None:
    """What replaces the shared agent, once the new one has started every instance."""
    path = agent_path(agents)
    if agents["shared"] in (None, path.name):
        return None
    return AgentWork(python=agents["python"], path=str(path), missing=False, share=True)


def agent_work(agents: AgentState, may_replace: bool = False) -> AgentWork | None:
    path = agent_path(agents)
    missing = path.name not in agents["stored"]
    share = agents["shared"] is None or (may_replace and agents["shared"] != path.name)
    return (
        AgentWork(python=agents["python"], path=str(path), missing=missing, share=share) if missing or share else None
    )


def outdated_units(state: NodeState) -> list[str]:
    checksums = {name: hashlib.sha256(text.encode()).hexdigest() for name, text in UNITS.items()}
    return [name for name, checksum in checksums.items() if state["installed"][str(layout.UNITS / name)] != checksum]


def needs_trial(unit: str, state: NodeState) -> bool:
    """The server's unit is common to all releases, so a bad one would also break a rollback."""
    replaces = unit == layout.UNIT_TEMPLATE and state["installed"][str(layout.UNITS / unit)]
    in_use = state["workers"] or any(found["release"] for found in state["instances"].values())
    return bool(replaces and in_use) and unit in outdated_units(state)
