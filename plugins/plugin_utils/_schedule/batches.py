"""The order in which nodes restart."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from .._admit.availability import Client


class Duties(NamedTuple):
    """The clients that a node can serve."""

    before: set[Client]
    after: set[Client]


class Order(NamedTuple):
    batches: list[list[str]]
    # Node -> client -> the nodes of earlier batches that take the client over, where no node keeps it throughout.
    successors: dict[str, dict[Client, list[str]]]
    gaps: dict[str, list[Client]]  # node -> the clients that it gives up before their new nodes can start


def order_of(
    fleet: Mapping[str, Duties],
    switching: Sequence[str],
    sizes: Sequence[str],
    waits_for: Mapping[str, Collection[str]],
) -> Order:
    """Nodes that serve nothing have nothing to lose, and go first, together.

    No batch takes the last nodes of a client, unless it has only one. That one waits for a node that gains it.
    A node that leaves a client to another goes last, so that it still serves while that one restarts.
    """
    rollout = _Rollout(fleet, switching)
    restarting = {client for node in switching for client in fleet[node].before & fleet[node].after}
    waiting = sorted(switching, key=lambda node: not restarting.isdisjoint(fleet[node].before - fleet[node].after))
    serving_nodes = sum(bool(fleet[node].before) for node in switching)
    serving_batches = 0
    while waiting:
        # Where each waits for another, as two nodes that swap their models do, one must go first all the same.
        ready = [node for node in waiting if rollout.done.issuperset(waits_for.get(node, ()))] or waiting[:1]
        batch = [node for node in ready if not fleet[node].before]
        if not batch:
            size = sizes[min(serving_batches, len(sizes) - 1)]
            batch = rollout.next_batch(ready, _count(size, serving_nodes)) or ready[:1]
            serving_batches += 1
        rollout.finish(batch)
        waiting = [node for node in waiting if node not in rollout.done]
    return rollout.order


class _Rollout:
    """The fleet between two batches."""

    def __init__(self, fleet: Mapping[str, Duties], switching: Sequence[str]) -> None:
        self.order = Order([], {}, {})
        self.done: set[str] = set()
        self._fleet = fleet
        self._copies = Counter(client for duties in fleet.values() for client in duties.before)
        self._kept = {client for duties in fleet.values() for client in duties.before & duties.after}
        self._gainers = defaultdict(list)
        for node in switching:
            for client in fleet[node].after - fleet[node].before:
                self._gainers[client].append(node)

    def next_batch(self, ready: Sequence[str], limit: int) -> list[str]:
        batch: list[str] = []
        taken: Counter[Client] = Counter()
        for node in ready:
            if len(batch) == limit:
                break
            clients = self._fleet[node].before
            if all(self._may_lose_one_more(client, taken[client]) for client in clients):
                batch.append(node)
                taken.update(clients)
        return batch

    def finish(self, batch: list[str]) -> None:
        for node in batch:
            before, after = self._fleet[node]
            for client in sorted(before - self._kept):
                if earlier := [gainer for gainer in self._gainers[client] if gainer in self.done]:
                    self.order.successors.setdefault(node, {})[client] = earlier
                elif self._gainers[client] and self._copies[client] == 1:
                    self.order.gaps.setdefault(node, []).append(client)
            self._copies.update(after - before)
            self._copies.subtract(before - after)
        self.done.update(batch)
        self.order.batches.append(batch)

    def _may_lose_one_more(self, client: Client, taken: int) -> bool:
        if taken + 1 < self._copies[client]:
            return True
        return not taken and self.done.issuperset(self._gainers[client])


def _count(size: str, total: int) -> int:
    return max(1, total * int(size[:-1]) // 100) if size.endswith("%") else int(size)
