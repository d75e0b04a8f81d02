"""The order in which nodes restart."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping


def batches(serving: Mapping[str, list[str]], switching: list[str], sizes: list[str]) -> list[list[str]]:
    """`serving` has the models that each node of the fleet answers with now.

    Nodes that serve nothing have nothing to lose, and go first, together. No batch takes
    the last nodes of a model, unless the model has only one.
    """
    idle = [node for node in switching if not serving[node]]
    waiting = [node for node in switching if serving[node]]
    copies = Counter(model for models in serving.values() for model in set(models))
    total = len(waiting)
    result: list[list[str]] = []
    while waiting:
        limit = _count(sizes[min(len(result), len(sizes) - 1)], total)
        batch: list[str] = []
        taken: Counter[str] = Counter()
        for node in waiting:
            if len(batch) == limit:
                break
            if all(taken[model] + 1 < max(copies[model], 2) for model in serving[node]):
                batch.append(node)
                taken.update(set(serving[node]))
        result.append(batch)
        chosen = set(batch)
        waiting = [node for node in waiting if node not in chosen]
    return [idle, *result] if idle else result


def _count(size: str, total: int) -> int:
    return max(1, total * int(size[:-1]) // 100) if size.endswith("%") else int(size)
