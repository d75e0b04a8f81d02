"""API keys as a gateway knows them: by their hashes, which are called tags."""

from __future__ import annotations

import hashlib
from typing import Collection, Iterable, Mapping, NamedTuple, TypedDict

NO_KEY = "none"  # in place of a tag, for a request that brings no known key
SERVER_KEY_PREFIX = "llamafleet-server-"  # of the key that a node makes for its gateways


class KeyLimit(TypedDict, total=False):
    concurrent: int
    per_minute: int


class Access(NamedTuple):
    """Who may come in at a gateway."""

    names: Mapping[str, str] = {}  # by tag. The administrator's keys have an empty one
    limits: Mapping[str, KeyLimit] = {}  # by name
    grants: Mapping[str, Mapping[str, frozenset[str]]] = {}  # the tags that reach each instance of each node
    revoked: frozenset[str] = frozenset()
    monitoring_key: str = ""

    def grant(self, node: str, instance: str) -> frozenset[str]:
        return self.grants.get(node, {}).get(instance, frozenset())


class StoredAccess(TypedDict):
    names: dict[str, str]
    limits: dict[str, KeyLimit]
    key_sets: list[str]  # each is a hexadecimal number, with a bit for NO_KEY and for each tag in sorted order
    grants: dict[str, dict[str, int]]  # places in key_sets
    revoked: list[str]
    monitoring_key: str


def stored_access(access: Access) -> StoredAccess:
    order = [NO_KEY, *sorted(access.names)]
    numbers = {tags: _as_number(tags, order) for tags in {x for own in access.grants.values() for x in own.values()}}
    key_sets = sorted(set(numbers.values()))
    return StoredAccess(
        names=dict(access.names),
        limits=dict(access.limits),
        key_sets=key_sets,
        grants={
            node: {instance: key_sets.index(numbers[tags]) for instance, tags in own.items()}
            for node, own in access.grants.items()
        },
        revoked=sorted(access.revoked),
        monitoring_key=access.monitoring_key,
    )


def read_access(stored: StoredAccess) -> Access:
    order = [NO_KEY, *sorted(stored["names"])]
    numbers = [int(text, 16) for text in stored["key_sets"]]
    key_sets = [frozenset(tag for bit, tag in enumerate(order) if number >> bit & 1) for number in numbers]
    return Access(
        names=stored["names"],
        limits=stored["limits"],
        grants={
            node: {instance: key_sets[place] for instance, place in own.items()}
            for node, own in stored["grants"].items()
        },
        revoked=frozenset(stored["revoked"]),
        monitoring_key=stored["monitoring_key"],
    )


def _as_number(tags: Collection[str], order: list[str]) -> str:
    return f"{sum(1 << bit for bit, tag in enumerate(order) if tag in tags):x}"


def key_tag(key: str) -> str:
    return hashlib.sha256(key.encode(errors="surrogateescape")).hexdigest().upper()


def masked(tags: Iterable[str], secret: str) -> list[str]:
    """Hide tags on their way to the controller, as `-vvv` prints what a module returns. A second call unmasks them."""
    return [f"{int(tag, 16) ^ int(key_tag(f'{secret} {index}'), 16):064X}" for index, tag in enumerate(tags)]


def hidden(text: str, secret: str) -> str:
    """Likewise, for any text. A secret may be used only once."""
    return _mixed(text.encode(), secret).hex()


def revealed(text: str, secret: str) -> str:
    return _mixed(bytes.fromhex(text), secret).decode()


def _mixed(data: bytes, secret: str) -> bytes:
    pad = hashlib.shake_256(secret.encode()).digest(len(data))
    return (int.from_bytes(data, "big") ^ int.from_bytes(pad, "big")).to_bytes(len(data), "big")
