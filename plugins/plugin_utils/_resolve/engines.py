"""The engine of a server or a worker, as the lock and the bundle have it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Optional

from ...module_utils._base.errors import FleetError
from .._plan.hosts import Node
from .._platforms.engine import Engine, choose_engine, under_lock
from .._settings.typed import ServerSettings
from .._sharing import lock

Held = dict[str, set[Optional[str]]]  # an engine's name -> the origins that nodes have under it


def role_of(server: ServerSettings) -> str:
    """The role that provides its engine."""
    return "runtime" if server.runtime == "docker" else "build"


def held_under_a_lock(nodes: Iterable[Node]) -> Held:
    held: Held = {}
    for node in nodes:
        if node.lock:
            for name, facts in node.state["engine_facts"].items():
                held.setdefault(name, set()).add(facts["origin"])
    return held


def engine_for(server: ServerSettings, node: Node, held: Held) -> Engine:
    """An engine keeps its usual name, so that locking it starts no compile. It gets another only where a node has
    other bytes under that name, which a rollback may still need, or where nodes have the other name already.
    """
    engine = choose_engine(server, node.state)
    entry = lock.engine_entry(server, engine.recipe, node.lock) if node.lock else None
    if entry is None:
        return engine
    section, entry_name = entry
    origin = section.get(entry_name)
    if not origin:
        raise FleetError(lock.not_covered(entry_name))
    usual = under_lock(engine, origin, node.state, renamed=False)
    renamed = under_lock(engine, origin, node.state, renamed=True)
    own = node.state["engine_facts"]
    if usual.name in own and own[usual.name]["origin"] in (origin, None) and renamed.name not in own:
        return usual
    is_taken = bool(held.get(usual.name, set()) - {origin, None})
    is_bundled = node.bundle is not None and renamed.name in node.bundle["engines"]
    if is_taken or is_bundled or origin in held.get(renamed.name, set()):
        return renamed
    return usual
