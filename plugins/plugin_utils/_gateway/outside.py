"""Routes to the nodes that a run does not read: what the gateway had, corrected by what it sees of their servers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ...module_utils._contracts.routes import SIGN_PREFIX, Route, Sighting, sign
from .routes import distinct


def kept_routes(
    saved: Sequence[Route], listed: Sequence[Route], seen: Mapping[str, Sighting], replace_keys: bool
) -> list[Route]:
    """`listed` has the inventory's routes. One counts only where a server answers with that model."""

    def answers(route: Route) -> bool:
        return route["server"] in seen and seen[route["server"]]["page"] == sign(route["model"])

    def serves_another(route: Route) -> bool:
        page = seen[route["server"]]["page"] if route["server"] in seen else None
        return bool(page and page.startswith(SIGN_PREFIX)) and not answers(route)

    confirmed = [_with_accepted_keys(route, seen[route["server"]]) for route in listed if answers(route)]
    deployed = {route["node"] for route in confirmed} - {route["node"] for route in listed if not answers(route)}
    replaced = {route["server"] for route in confirmed if replace_keys and route["key_tags"]}
    still = [
        route
        for route in saved
        if route["server"] not in replaced
        and (answers(route) or not (serves_another(route) or route["node"] in deployed))
    ]
    return distinct([*confirmed, *still])


def _with_accepted_keys(route: Route, seen: Sighting) -> Route:
    return {**route, "key_tags": [tag for tag, accepted in zip(route["key_tags"], seen["accepted"]) if accepted]}
