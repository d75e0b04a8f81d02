"""Routes to the nodes that a run does not read: what the gateway had, corrected by what it sees of their servers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ...module_utils._contracts.router import Route, sign
from ...module_utils._contracts.routes import Sighting
from .routes import distinct


def kept_routes(saved: Sequence[Route], listed: Sequence[Route], seen: Mapping[str, Sighting]) -> list[Route]:
    """`listed` has the inventory's routes. One counts only where a server answers with that model."""

    def serves_another(route: Route) -> bool:
        return route["server"] in seen and bool(seen[route["server"]]["page"]) and not answers(route, seen)

    confirmed = [_as_known(route, saved, seen[route["server"]]) for route in listed if answers(route, seen)]
    confirmed = [route for route in confirmed if route["server_key"] or route["key_tags"] or route["keyless"]]
    deployed = {route["node"] for route in confirmed} - {route["node"] for route in listed if not answers(route, seen)}
    still = [x for x in saved if answers(x, seen) or not (serves_another(x) or x["node"] in deployed)]
    return distinct([*confirmed, *still])


def answers(route: Route, seen: Mapping[str, Sighting]) -> bool:
    return route["server"] in seen and sign(route["model"]) in (seen[route["server"]]["page"] or "")


def _as_known(route: Route, saved: Sequence[Route], seen: Sighting) -> Route:
    """The inventory knows neither a node's own key, nor a model's planned context, nor its kind without a flag."""
    of_node = [old for old in saved if old["node"] == route["node"]]
    old = next((old for old in of_node if old["server"] == route["server"]), None)
    accepted = [tag for tag, is_accepted in seen["accepted"].items() if is_accepted]
    takes_all = bool(accepted) and all(seen["accepted"].values())  # only a few are tried
    return {
        **route,
        "server_key": next((x["server_key"] for x in filter(None, [old, *of_node]) if x["server_key"]), "")
        if not route["keyless"]
        else "",
        "key_tags": route["key_tags"] if takes_all else accepted,
        "certificates": [] if old else sorted({pin for x in of_node if route["tls"] for pin in x["certificates"]}),
        "kind": old["kind"] if old and route["kind"] == "completion" else route["kind"],
        "context": (old or route)["context"] if route["on_demand"] else 0,
    }
