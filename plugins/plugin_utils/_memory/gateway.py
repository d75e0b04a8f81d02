"""The memory that a gateway may take. `make bench` measures it against these figures."""

from __future__ import annotations

from ...module_utils._base.sizes import GIB, MIB

MAX_BODY = 16 * MIB
SMALL_BODY = MIB // 2
QUEUE_MEMORY = 64 * MIB  # for the bodies in all queues. Each model has an equal share
_PROCESSES = 64 * MIB  # both HAProxies, and their connections
_FOR_A_LARGE_BODY = 3 * MAX_BODY  # two buffers, and the copy that is scanned


def large_bodies(total: int) -> int:
    """How many may be held at once on a host with this much memory."""
    return min(max(total // (2 * GIB), 3), 64)


def gateway_memory(total: int) -> int:
    return _PROCESSES + QUEUE_MEMORY + large_bodies(total) * _FOR_A_LARGE_BODY
