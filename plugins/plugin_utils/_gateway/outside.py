"""Routes to the nodes that a run does not read: what the gateway had, corrected by what it sees of their servers."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from ...module_utils._contracts.routes import Route, Sighting, sign
from .routes import distinct, key_names, with_keys


def kept_routes(
    saved: Sequence[Route], listed: Sequence[Route], seen: Mapping[str, Sighting], replace_keys: bool
) -> list[Route]:
    """`listed` has the inventory's routes. One counts only where a server answers with that model."""

    def answers(route: Route) -> bool:
        return route["server"] in seen and sign(route["model"]) in (seen[route["server"]]["page"] or "")

    def serves_another(route: Route) -> bool:
        return route["server"] in seen and bool(seen[route["server"]]["page"]) and not answers(route)

    confirmed = [_with_accepted_keys(route, seen[route["server"]]) for route in listed if answers(route)]
    confirmed = [_with_what_was_read(route, saved) for route in confirmed]
    deployed = {route["node"] for route in confirmed} - {route["node"] for route in listed if not answers(route)}
    replaced = {route["server"] for route in confirmed if replace_keys and route["key_tags"]}
    still = [
        route
        for route in saved
        if route["server"] not in replaced
        and (answers(route) or not (serves_another(route) or route["node"] in deployed))
    ]
    return distinct([*confirmed, *still])


def without_revoked_keys(
    routes: Sequence[Route], before: Sequence[Route], read: Collection[str], listed_keys: Mapping[str, Collection[str]]
) -> list[Route]:
    """A key that the run has taken from its nodes no longer reaches the others, unless the inventory lists it."""
    had, have = (key_names(route for route in each if route["node"] in read) for each in (before, routes))

    def corrected(route: Route) -> Route:
        revoked = had.keys() - have.keys() - set(listed_keys[route["node"]])
        return with_keys(route, {tag: name for tag, name in key_names([route]).items() if tag not in revoked})

    return [corrected(x) if x["node"] in listed_keys and x["node"] not in read else x for x in routes]


def _with_what_was_read(route: Route, saved: Sequence[Route]) -> Route:
    """The inventory does not know a model's planned context, nor its kind unless a flag says it."""
    old = next((old for old in saved if old["server"] == route["server"]), route)
    kind = old["kind"] if route["kind"] == "completion" else route["kind"]
    return {**route, "kind": kind, "context": old["context"] if route["on_demand"] else 0}


def _with_accepted_keys(route: Route, seen: Sighting) -> Route:
    names = key_names([route])
    return with_keys(route, {tag: names[tag] for tag, accepted in zip(route["key_tags"], seen["accepted"]) if accepted})
