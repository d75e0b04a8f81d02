"""The commit, checksum or digest that each instance's engine must have."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from dataclasses import replace

from ...module_utils._base.errors import FleetError
from .._plan.result import Node
from .._platforms.engine import choose_engine
from .._settings.typed import ServerSettings
from .._sharing.lock import engine_entry


def with_locked_engines(nodes: Mapping[str, Node]) -> dict[str, Node]:
    """An engine keeps its usual name, so that locking it starts no compile. It gets another only where a node has
    other bytes under that name, which a rollback may still need, or where nodes have the other name already.
    """
    locked = {name: node for name, node in nodes.items() if node.lock}
    stored = {(name, x["origin"]) for node in locked.values() for name, x in node.state["engine_facts"].items()}
    result = dict(nodes)
    for name, node in locked.items():
        servers = [_locked(server, node, stored) for server in node.settings.instances]
        result[name] = replace(node, settings=replace(node.settings, instances=servers))
    return result


def _locked(server: ServerSettings, node: Node, stored: set[tuple[str, str | None]]) -> ServerSettings:
    with contextlib.suppress(FleetError):  # the node's plan reports it
        usual = choose_engine(server, node.state)
        entry = engine_entry(server, usual.recipe, node.lock) if node.lock else None
        if entry and (origin := entry[0].get(entry[1])):
            server = replace(server, locked_engine=origin)
            renamed = replace(server, renames_engine=True)
            other_name, own = choose_engine(renamed, node.state).name, node.state["engine_facts"]
            if usual.name in own and own[usual.name]["origin"] in (origin, None) and other_name not in own:
                return server
            is_taken = any(name == usual.name and held not in (origin, None) for name, held in stored)
            is_bundled = node.bundle is not None and other_name in node.bundle["engines"]
            return renamed if is_taken or is_bundled or (other_name, origin) in stored else server
    return server
