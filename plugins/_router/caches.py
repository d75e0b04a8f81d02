"""Which servers hold the start of a prompt. Each key has its own record, so it learns nothing of another's."""

from __future__ import annotations

from typing import Sequence

from .bodies import Prefix
from .fleet import Server

KNOWN_PREFIXES = 30_000
BYTES_PER_TOKEN = 4
LONGEST_WAIT = 10.0
SHORTEST_WAIT = 0.1


class Caches:
    def __init__(self) -> None:
        self._holders: dict[tuple[str, str, int], dict[Server, int]] = {}  # each server with its `downs` at that time

    def remember(self, model: str, tag: str, prefixes: Sequence[Prefix], server: Server) -> None:
        """The earlier turns have left their own ends, so the first two and the last are enough."""
        for prefix in [*prefixes[:2], *prefixes[2:][-1:]]:
            holders = self._holders.pop((model, tag, prefix.digest), {})
            self._holders[model, tag, prefix.digest] = {**holders, server: server.downs}
        while len(self._holders) > KNOWN_PREFIXES:
            del self._holders[next(iter(self._holders))]

    def held(self, model: str, tag: str, prefixes: Sequence[Prefix]) -> dict[Server, int]:
        """The bytes that each server has read, since its last start."""
        return {
            server: prefix.size
            for prefix in prefixes
            for server, downs in self._holders.get((model, tag, prefix.digest), {}).items()
            if server.downs == downs
        }


def own_parts(held: dict[Server, int], prefixes: Sequence[Prefix]) -> dict[Server, int]:
    """A system prompt alone attracts nothing, or all conversations would crowd the cache of one server."""
    return {server: size for server, size in held.items() if size > prefixes[0].size}


def seconds_worth_waiting(saved_bytes: int, free: Server) -> float:
    """As long as the free server would take to read that, so a wait in vain at most doubles the time."""
    seconds = min(saved_bytes / BYTES_PER_TOKEN / free.reading_speed, LONGEST_WAIT)
    return seconds if seconds >= SHORTEST_WAIT else 0
