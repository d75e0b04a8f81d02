"""The order in which nodes restart."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple


class Change(NamedTuple):
    """The models that a node answers with."""

    before: Sequence[str]
    after: Sequence[str]


class Order(NamedTuple):
    batches: list[list[str]]
    # Node -> model -> the nodes of earlier batches that start to serve it, where this node is the last to stop.
    successors: dict[str, dict[str, list[str]]]
    gaps: dict[str, list[str]]  # node -> the models that it gives up before their new nodes can start


def order_of(fleet: Mapping[str, Change], switching: list[str], sizes: list[str]) -> Order:
    """Nodes that serve nothing have nothing to lose, and go first, together.

    No batch takes the last nodes of a model, unless the model has only one. That one waits for a node that gains it.
    """
    copies = Counter(model for change in fleet.values() for model in set(change.before))
    gainers: dict[str, list[str]] = defaultdict(list)
    for node in switching:
        for model in set(fleet[node].after) - set(fleet[node].before):
            gainers[model].append(node)
    stays = {model for change in fleet.values() for model in set(change.before) & set(change.after)}
    idle = [node for node in switching if not fleet[node].before]
    waiting = [node for node in switching if fleet[node].before]
    order, total, done = Order([], {}, {}), len(waiting), set[str]()

    def finish(batch: list[str]) -> None:
        for node in batch:
            before, after = map(set, fleet[node])
            for model in sorted(model for model in before - stays if gainers[model]):
                if earlier := [each for each in gainers[model] if each in done]:
                    order.successors.setdefault(node, {})[model] = earlier
                elif copies[model] == 1:
                    order.gaps.setdefault(node, []).append(model)
            copies.update(after - before)
            copies.subtract(before - after)
        done.update(batch)
        order.batches.append(batch)

    def may_go(model: str, taken: int) -> bool:
        return taken + 1 < copies[model] or (not taken and all(each in done for each in gainers[model]))

    if idle:
        finish(idle)
    while waiting:
        limit = _count(sizes[min(len(order.batches) - bool(idle), len(sizes) - 1)], total)
        batch: list[str] = []
        taken: Counter[str] = Counter()
        for node in waiting:
            if len(batch) == limit:
                break
            if all(may_go(model, taken[model]) for model in fleet[node].before):
                batch.append(node)
                taken.update(set(fleet[node].before))
        finish(batch or waiting[:1])  # each waits for another, as two nodes that swap their models do
        waiting = [node for node in waiting if node not in done]
    return order


def _count(size: str, total: int) -> int:
    return max(1, total * int(size[:-1]) // 100) if size.endswith("%") else int(size)
