"""Which of the inventory's keys goes into which of the clients' files."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from ...module_utils._base.errors import FleetError
from ...module_utils._base.files import digest
from ...module_utils._contracts.keys import key_tag
from .._settings.typed import ServerSettings
from .client_record import Known
from .clients import Route, Server, detour, rank, routes_of

# Lowercase, as the controller's disk may not tell cases apart.
_PLAIN_NAME = re.compile(r"[a-z0-9]+([._@-][a-z0-9]+)*")


class Keyring(NamedTuple):
    """The inventory's keys, in its order."""

    unnamed: Sequence[str] = ()
    named: Mapping[str, Sequence[str]] = {}
    external: Sequence[str] = ()

    @property
    def administrators(self) -> list[str]:
        """The empty one reaches anonymous servers."""
        return [*self.unnamed, "", *self.external]

    def by_tag(self) -> dict[str, str]:
        """The named ones come last, as a person may leave."""
        named = [key for keys in self.named.values() for key in keys]
        return {key_tag(key): key for key in [*self.unnamed, *self.external, *named]}


class Offer(NamedTuple):
    """A model, with the key to send for it."""

    route: Route
    key: str


def keyring_of(instances: Sequence[ServerSettings]) -> Keyring:
    names = {key: name for instance in instances for key, name in instance.key_names.items()}
    keys = dict.fromkeys(key for instance in instances for key in instance.api_key)
    named: dict[str, list[str]] = {}
    for key, name in names.items():
        named.setdefault(name, []).append(key)
    external = dict.fromkeys(each.external_key for each in instances if each.external_key)
    return Keyring([key for key in keys if key not in names], named, [key for key in external if key not in names])


def require_known_keys(fleet: Known, keyring: Keyring) -> None:
    """If the inventory has lost the keys that are in use, the files may hold their last copy."""
    tags = keyring.by_tag().keys()
    for gateway in fleet.gateways:
        if gateway.access.names and tags.isdisjoint(gateway.access.names):
            raise FleetError(f"The inventory has no key that the gateway {gateway.node} accepts. Run site.yml for it.")
    if fleet.gateways:
        return
    for server in fleet.servers:
        if server.context and server.keyed and tags.isdisjoint(server.key_tags):
            raise FleetError(
                f"The inventory has no key that {server.node}/{server.instance} accepts. Run site.yml for that node."
            )


def offers_for(keys: Iterable[str], fleet: Known) -> list[Offer]:
    """Each model that one of these keys may use, with the first that may. The first model is the clients' default."""
    by_model: dict[str, list[Offer]] = {}
    for key in keys:
        for route in routes_of(fleet.servers, fleet.gateways, key_tag(key)):
            # A gateway counts use by key, even where it needs none.
            is_sent = route.keyed or not isinstance(route.entry, Server)
            by_model.setdefault(route.server.model, []).append(Offer(route, key if is_sent else ""))
    offers = [min(choices, key=lambda offer: detour(offer.route)) for choices in by_model.values()]
    places = {server: place for place, server in enumerate(server.identity for server in fleet.servers)}
    return sorted(offers, key=lambda offer: (rank(offer.route), places[offer.route.server.identity]))


def folder_name(name: str) -> str:
    """It depends on no other name, so a folder never passes from one person to another."""
    if _PLAIN_NAME.fullmatch(name):
        return name
    readable = re.sub(r"[^A-Za-z0-9]+", "-", name).strip("-")
    return f"{readable or 'key'}+{digest(name, 8)}"
