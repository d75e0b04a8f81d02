"""The versions of the agent on a node. Each release links to the one that has started it.

A new agent reaches a release only by starting it in a trial, so a broken one is undone like any other change.
"""

from __future__ import annotations

import os
import re
import shutil
import sys
from pathlib import Path

from .._base import files, layout
from .._base.layout import Instance
from .._contracts.state import AgentState, agent_name
from .release import Release

_NO_RESTARTS = """\
# Managed by llamafleet.llamacpp. A restart outside a rollout would cut requests, or end a compile.
$nrconf{override_rc}->{qr(^llamafleet)} = 0;
"""


def read_agents() -> AgentState:
    stored = [path.name for path in layout.AGENTS.glob("agent-*") if _name_of(path) == path.name]
    python, version = _system_python()
    return AgentState(python=python, python_version=version, stored=stored, shared=_name_of(layout.AGENT))


def running() -> Path:
    return Path(sys.argv[0]).resolve()


def agent_of(release: Release) -> Path | None:
    return release.agent_link.resolve() if release.agent_link.exists() else None


def adopt_shared() -> None:
    """A release with no link was started by the shared agent, and keeps that one when it is replaced."""
    releases = [Release.at(link) for instance in Instance.all() for link in (instance.current, instance.previous)]
    links = [release.agent_link for release in releases if release]
    # The unit needs this link to stop a server that an older unit has started.
    links += [instance.agent for instance in Instance.all() if instance.current.is_symlink()]
    name = _name_of(layout.AGENT)
    for link in links:
        if name and not link.exists():
            if not (layout.AGENTS / name).exists():
                _copy(layout.AGENT, layout.AGENTS / name)
            files.link(link, layout.AGENTS / name)


def become_shared() -> None:
    adopt_shared()
    files.write(layout.NEEDRESTART, _NO_RESTARTS)
    _copy(running(), layout.AGENT)


def _copy(agent: Path, path: Path) -> None:
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    shutil.copy(agent, draft)
    files.sync(draft)
    draft.replace(path)


def _name_of(agent: Path) -> str | None:
    checksum = files.checksum_of(agent)
    return checksum and agent_name(checksum)


def _system_python() -> tuple[str, list[int]]:
    """For the hooks. Ansible's own may be in a virtual environment that the unit cannot see."""
    system = "/usr/bin/python3"
    version = re.search(r"python3\.(\d+)$", os.path.realpath(system))
    if version and int(version[1]) >= 8:
        return system, [3, int(version[1])]
    return os.path.realpath(sys.executable), list(sys.version_info[:2])
