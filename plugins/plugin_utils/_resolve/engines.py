"""The engine of a server or a worker, as the lock and the bundle have it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Optional

from ...module_utils._base.errors import FleetError
from ...module_utils._contracts.model import is_path
from .._plan.hosts import Node
from .._platforms.engine import Engine, choose_engine, under_lock
from .._settings.typed import ServerSettings
from .._sharing import lock, locking

Held = dict[str, set[Optional[str]]]  # an engine's name -> the origins that nodes have under it


def role_of(server: ServerSettings) -> str:
    """The role that provides its engine."""
    return "runtime" if server.runtime == "docker" else "build"


def held_under_a_lock(nodes: Iterable[Node]) -> Held:
    held: Held = {}
    for node in nodes:
        if node.lock or any(is_path(server.source_url) for server in node.settings.instances):
            for name, facts in node.state["engine_facts"].items():
                held.setdefault(name, set()).add(facts["origin"])
    return held


def engine_for(server: ServerSettings, node: Node, held: Held) -> Engine:
    """An engine keeps its usual name, so that locking it starts no compile. It gets another only where a node has
    other bytes under that name, which a rollback may still need, or where nodes have the other name already.
    """
    engine = choose_engine(server, node.state)
    origin = _origin(engine, server, node)
    if origin is None:
        return engine

    def is_other(known: str | None) -> bool:
        """The commit that an archive of the source was built from says nothing about that archive's checksum."""
        return known not in (origin, None) and (bool(node.lock) or str(known).startswith("sha256:"))

    usual = under_lock(engine, origin, node.state, renamed=False)
    renamed = under_lock(engine, origin, node.state, renamed=True)
    own = node.state["engine_facts"]
    if usual.name in own and not is_other(own[usual.name]["origin"]) and renamed.name not in own:
        return usual
    is_taken = any(map(is_other, held.get(usual.name, ())))
    is_bundled = node.bundle is not None and renamed.name in node.bundle["engines"]
    if is_taken or is_bundled or origin in held.get(renamed.name, set()):
        return renamed
    return usual


def _origin(engine: Engine, server: ServerSettings, node: Node) -> str | None:
    """The commit, checksum or digest that the engine must have, where the lock or a file of the user's tells."""
    archive = node.source_archives.get(server.source_url) if engine.recipe["kind"] == "source" else None
    entry = lock.engine_entry(server, engine.recipe, node.lock) if node.lock else None
    if entry is None:
        return archive or _deployed_archive(engine, server, node)
    section, name = entry
    if name not in section:
        raise FleetError(lock.not_covered(name))
    named = archive or locking.named_origin(server, name)
    if named not in (None, section[name]) and section[name].startswith("sha256:"):
        raise FleetError(f"The settings name {named}, and the lock has {section[name]}. {lock.how_to_move(name)}")
    return section[name]


def _deployed_archive(engine: Engine, server: ServerSettings, node: Node) -> str | None:
    """An archive of the source that was replaced, and is now gone, stays as it was last deployed."""
    found = node.state["instances"].get(server.name)
    recipe = found["release"]["spec"]["engine"] if found and found["release"] else None
    if recipe and recipe["kind"] == "source" and recipe.get("origin", "").startswith("sha256:"):
        usual = {key: value for key, value in recipe.items() if key != "origin"}
        return recipe["origin"] if usual == engine.recipe else None
    return None
