"""A change of models that has reached only some nodes must not make two models of one, for a client that names none."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from ...module_utils._contracts.router import NO_CONNECTION, UP, Route


def with_pending(
    routes: Sequence[Route], before: Sequence[Route], wanted: Mapping[str, Collection[str]], statuses: Mapping[str, str]
) -> list[Route]:
    """`wanted` has the models that the inventory gives each node, where that is known.

    While a node that is still to change answers, the new model is pending. Once it does not, its old model is.
    """
    was_pending = {route["server"] for route in before if route["pending"]}

    def answers(route: Route) -> bool:
        unseen = NO_CONNECTION if route["pending"] else UP
        return not route["resting"] and statuses.get(route["server"], unseen) == UP

    def is_left_over(route: Route) -> bool:
        if route["node"] not in wanted:
            return route["resting"] and route["server"] in was_pending
        return route["model"] not in wanted[route["node"]] and (route["server"] in was_pending or not answers(route))

    present = {(route["node"], route["model"]) for route in routes if not route["pending"] or answers(route)}
    serving = {route["node"] for route in routes if answers(route) and not is_left_over(route)}
    awaited = {model for node in serving for model in wanted.get(node, ()) if (node, model) not in present}
    awaited -= {route["model"] for route in before if not route["pending"]}
    return [
        {**route, "pending": route["pending"] or route["model"] in awaited or is_left_over(route)} for route in routes
    ]
