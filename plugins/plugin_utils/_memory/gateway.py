"""The memory that a gateway may take. `make bench` measures it against these figures."""

from __future__ import annotations

from ...module_utils._base.sizes import GIB, MIB

MAX_BODY = 16 * MIB
SMALL_BODY = MIB // 2
SMALL_MEMORY = 48 * MIB  # for all bodies up to that size
STREAM_MEMORY = 16 * MIB  # for the answers that can be resumed
_PROCESSES = 64 * MIB  # HAProxy, the router, and their connections
_FOR_A_LARGE_BODY = 3 * MAX_BODY  # itself, and its share of the copies that are made of one body at a time


def large_bodies(total: int) -> int:
    """How many of the largest may be held at once on a host with this much memory."""
    return min(max(total // (2 * GIB), 3), 64)


def gateway_memory(total: int) -> int:
    return _PROCESSES + SMALL_MEMORY + STREAM_MEMORY + large_bodies(total) * _FOR_A_LARGE_BODY
