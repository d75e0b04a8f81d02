"""Who may come in at a gateway. That follows the inventory, whatever becomes of the nodes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

from ...module_utils._contracts.keys import NO_KEY, Access, KeyLimit
from ...module_utils._contracts.router import UNKNOWN_INSTANCE, Route
from .._plan.node_keys import GENERATED_REPLACES, replaces_a_key
from .orders import Listing, Orders

NAMES_SHOWN = 10


def key_problems(orders: Orders, before: Access) -> Iterator[str]:
    """What llama_replace_keys would allow."""
    new = orders.names.keys() - before.names.keys()
    if new and new <= orders.replacing:
        return
    if returning := orders.revoked & orders.names.keys():
        yield revoked_before(returning, orders.names)
    elif replaces_a_key(orders.generated, before.names, orders.names):
        yield GENERATED_REPLACES
    elif before.names and before.names.keys().isdisjoint(orders.names) and (orders.names or not _is_open(orders)):
        yield _locked_out("the gateway")
    elif place := next(_instances_losing_all_keys(orders, before), None):
        yield _locked_out(place)


def _locked_out(place: str) -> str:
    return (
        f"llama_api_key has no key that {place} accepts now, so every client would be locked out. "
        "Use the current key, list it beside the new one, or set llama_replace_keys=true."
    )


def _instances_losing_all_keys(orders: Orders, before: Access) -> Iterator[str]:
    """Their nodes refuse that, so the gateway must not revoke those keys first."""
    unnamed = {tag for tag, name in before.names.items() if not name}
    for node, listings in orders.listings.items():
        for instance, listing in listings.items():
            old = before.grant(node, instance) & unnamed
            if listing.is_guarded and old and old.isdisjoint(listing.tags or ()):
                yield _place(node, instance)


def _place(node: str, instance: str) -> str:
    return node if instance == "default" else f"{node}/{instance}"


def revoked_before(tags: Collection[str], names: Mapping[str, str]) -> str:
    return (
        f"llama_api_key has {keys_in_words(tags, names)}, which a gateway has revoked. Is this "
        "inventory out of date? Remove or replace that, or set llama_replace_keys=true to take it again."
    )


def _is_open(orders: Orders) -> bool:
    return any(NO_KEY in (listing.tags or ()) for own in orders.listings.values() for listing in own.values())


def access_for(orders: Orders, before: Access, routes: Sequence[Route]) -> Access:
    holds = orders.holds_keys and bool(before.grants)
    names = before.names if holds else orders.names
    if orders.holds_keys and not holds:  # a new gateway has none to hold
        names = {tag: name for tag, name in names.items() if tag not in orders.revoked}
    found: dict[str, dict[str, frozenset[str]]] = defaultdict(dict)
    for route in routes:
        old = before.grants.get(route["node"], {}).get(route["instance"])
        own = found[route["node"]]
        tags = old if holds and old else _tags_for(route, orders, old, names)
        own[route["instance"]] = tags | own[route["instance"]] if route["instance"] in own else tags
    # A rollback may bring a removed instance back, but not a node that was uninstalled.
    without_instances = [node for node, listings in orders.listings.items() if not listings]
    for node in before.grants.keys() & {*found, *without_instances, *orders.mistaken}:
        for instance, tags in before.grants[node].items():
            if not instance.startswith(UNKNOWN_INSTANCE):
                found[node].setdefault(instance, tags)
    known = frozenset([NO_KEY, *names])
    valid = {tags: tags & known for own in found.values() for tags in set(own.values())}
    return Access(
        names=names,
        limits=before.limits if holds else {name: x for name, x in orders.limits.items() if name in names.values()},
        grants={node: {instance: valid[tags] for instance, tags in own.items()} for node, own in found.items()},
        revoked=before.revoked if holds else frozenset({*orders.revoked, *before.revoked, *before.names} - set(names)),
        monitoring_key=before.monitoring_key if holds and before.monitoring_key else orders.monitoring_key,
    )


def _tags_for(route: Route, orders: Orders, old: frozenset[str] | None, names: Collection[str]) -> frozenset[str]:
    listing = _listing_of(route, orders)
    if listing is None and old:
        return old
    if listing is None:
        return frozenset([NO_KEY] if route["anonymous"] else names if route["keyless"] else route["key_tags"])
    if listing.tags is None:  # it opens to all only once its server has dropped its keys
        return frozenset(names) if route["keyless"] else old or frozenset()
    tags = listing.tags
    # A key that moves to another instance with its model keeps this one, until this one has changed.
    is_left_over = listing.models is not None and route["model"] not in listing.models
    return tags | old if is_left_over and old else tags


def _listing_of(route: Route, orders: Orders) -> Listing | None:
    listings = orders.listings.get(route["node"], {})
    if route["instance"].startswith(UNKNOWN_INSTANCE):
        return next((each for each in listings.values() if route["model"] in (each.models or ())), None)
    return listings.get(route["instance"])


def key_changes(before: Access, after: Access) -> Iterator[str]:
    names = {**before.names, **after.names}
    changes = [
        f"{verb} {keys_in_words(tags, names)}"
        for verb, tags in (("add", after.names.keys() - before.names.keys()), ("revoke", names.keys() - after.names))
        if tags
    ]
    if changes:
        yield f"{', and '.join(changes)} at the gateway"
    for tag, name in after.names.items():
        if before.names.get(tag, name) != name:
            yield f"call {keys_in_words([tag], before.names)} {name or 'unnamed'} at the gateway"
    for name in sorted({*before.limits, *after.limits}.intersection(after.names.values())):
        limit = after.limits.get(name, {})
        if limit != before.limits.get(name, {}):
            yield f"limit the key {name} to {_limit_in_words(limit)}" if limit else f"lift the limits of the key {name}"
    yield from _grant_changes(before, after)


def _grant_changes(before: Access, after: Access) -> Iterator[str]:
    staying = {NO_KEY, *(before.names.keys() & after.names.keys())}
    places = defaultdict(list)
    for node, own in after.grants.items():
        for instance, tags in own.items():
            old = before.grants.get(node, {}).get(instance, tags)
            for verb, changed in (("open {} to", (tags - old) & staying), ("close {} to", (old - tags) & staying)):
                if changed:
                    places[verb, changed].append(_place(node, instance))
    for (verb, tags), where in places.items():
        yield f"{verb.format(_some(where))} {keys_in_words(tags, after.names)} at the gateway"


def _limit_in_words(limit: KeyLimit) -> str:
    parts = {"at a time": limit.get("concurrent"), "a minute": limit.get("per_minute")}
    return " and ".join(f"{count} request{'s' * (count > 1)} {period}" for period, count in parts.items() if count)


def keys_in_words(tags: Collection[str], names: Mapping[str, str]) -> str:
    known = [names[tag] for tag in tags if tag != NO_KEY]
    named, unnamed = sorted(set(filter(None, known))), known.count("")
    parts = [f"the {'key' if len(named) == 1 else 'keys'} {', '.join(named)}"] if named else []
    if unnamed:
        parts.append(f"{'a key' if unnamed == 1 else f'{unnamed} keys'} without a name")
    if NO_KEY in tags:
        parts.append("clients with no key")
    return " and ".join(parts)


def _some(names: Sequence[str]) -> str:
    more = len(names) - NAMES_SHOWN
    return ", ".join(names[:NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")
