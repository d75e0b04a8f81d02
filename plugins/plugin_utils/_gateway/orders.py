"""What the inventory says of keys, for all its nodes."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Final, NamedTuple

from ...module_utils._contracts.keys import NO_KEY, KeyLimit
from .._plan.endpoints import key_names_of
from .._settings.typed import Mistake, NodeSettings

_OF_KEYS = ("llama_api_key", "llama_instances", "llama_allow_anonymous", "llama_key_limits")
_KINDS_OF_LIMIT: Final = ("concurrent", "per_minute")


class Listing(NamedTuple):
    """An instance, as the inventory has it."""

    tags: frozenset[str] | None  # None for a server on loopback that has no key, and is open to all the fleet's
    models: Collection[str] | None  # None if their names are not known
    is_guarded: bool = False  # its node refuses to replace all of its keys at once


class Orders(NamedTuple):
    listings: Mapping[str, Mapping[str, Listing]] = {}  # by node and instance
    names: Mapping[str, str] = {}  # by tag
    mistaken: Collection[str] = ()  # the nodes whose keys cannot be read
    generated: str = ""  # the tag of the key that this controller has made
    replacing: frozenset[str] = frozenset()  # the tags that only instances with llama_replace_keys have
    limits: Mapping[str, KeyLimit] = {}
    revoked: frozenset[str] = frozenset()  # at any gateway
    monitoring_key: str = ""
    holds_keys: bool = False  # no key or limit changes


def orders_of(nodes: Mapping[str, tuple[NodeSettings, Sequence[Mistake]]], generated: str) -> Orders:
    listings: dict[str, dict[str, Listing]] = {}
    names: dict[str, str] = {}
    guarded: set[str] = set()
    mistaken, key_sets = [], dict[frozenset[str], frozenset[str]]()
    for node, (settings, mistakes) in nodes.items():
        lacks_keys = any(not server.api_key and not server.allow_anonymous for server in settings.instances)
        if has_key_mistake(mistakes) or (mistakes and lacks_keys):
            mistaken.append(node)
            continue
        listings[node] = {}
        for server in settings.instances:
            own = key_names_of(server)
            names.update({tag: name or names.get(tag, "") for tag, name in own.items()})
            if not server.replace_keys:
                guarded.update(own)
            tags = frozenset(own or [NO_KEY] * server.allow_anonymous)
            models = [model.alias for model in server.served if model.alias] or None
            is_guarded = bool(own) and not server.key_names and not server.replace_keys
            listings[node][server.name] = Listing(key_sets.setdefault(tags, tags) or None, models, is_guarded)
    return Orders(listings, names, mistaken, generated, frozenset(names.keys() - guarded))


def has_key_mistake(mistakes: Sequence[Mistake]) -> bool:
    return any(mistake.setting in _OF_KEYS for mistake in mistakes)


def strictest(written: Iterable[Mapping[str, KeyLimit]]) -> dict[str, KeyLimit]:
    """A gateway has one limit for a key, though nodes may each give it one."""
    found: dict[str, KeyLimit] = {}
    for limits in written:
        for name, limit in limits.items():
            lowest = found.setdefault(name, KeyLimit())
            for kind in _KINDS_OF_LIMIT:
                if kind in limit:
                    lowest[kind] = min(limit[kind], lowest.get(kind, limit[kind]))
    return found
