"""Who can serve this model, to this key? Every decision that takes a server from its clients asks here."""

from __future__ import annotations

import ipaddress
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Callable, Literal, NamedTuple

from ...module_utils._contracts.keys import NO_KEY
from ...module_utils._contracts.router import UP, Route
from ...module_utils._contracts.routes import GatewayState
from .._gateway.plan import kept_routes_of
from .._gateway.routes import route_to
from .._plan.endpoints import Endpoint
from .._plan.result import NodePlan
from .._resolve.fleet import Fleet

ANY_KEY = "any"  # in place of a key's tag


class Entry(NamedTuple):
    """Where a client sends its requests."""

    kind: Literal["gateway", "network", "loopback"]
    host: str = ""


NETWORK = Entry("network")  # any node's own port


class Client(NamedTuple):
    model: str
    key: str
    entry: Entry


class Replica(NamedTuple):
    """One server's offer of one model."""

    node: str
    instance: str  # unless only a gateway knows the server
    model: str
    keys: frozenset[str]
    needs_key: bool
    entries: frozenset[Entry]

    def is_of(self, other: Replica) -> bool:
        """Whether both are offers of one instance."""
        return (self.node, self.instance) == (other.node, other.instance)

    @property
    def gateways(self) -> list[Entry]:
        return sorted(entry for entry in self.entries if entry.kind == "gateway")


class Routes:
    """The replicas that answer at one moment."""

    def __init__(self, replicas: Iterable[Replica]) -> None:
        self.replicas = list(replicas)
        self._by_model = defaultdict(list)
        self._by_node = defaultdict(list)
        self._answers: dict[Client, list[Replica]] = {}
        for replica in self.replicas:
            self._by_model[replica.model].append(replica)
            self._by_node[replica.node].append(replica)

    def who_can_serve(self, client: Client) -> list[Replica]:
        if client not in self._answers:
            self._answers[client] = [
                replica
                for replica in self._by_model[client.model]
                if client.entry in replica.entries
                and (client.key == ANY_KEY or client.key in replica.keys or not replica.needs_key)
            ]
        return self._answers[client]

    def on(self, node: str) -> list[Replica]:
        return self._by_node[node]


class Availability:
    """The routes now, and once every host that is not refused has changed."""

    def __init__(self, fleet: Fleet, plans: Mapping[str, NodePlan]) -> None:
        gateways = _Gateways(fleet)
        outside = [*gateways.outside(plans), *_of_earlier_plays(fleet, plans, gateways)]
        now, after = list(outside), list(outside)
        for node, plan in plans.items():
            for name, instance in plan.instances.items():
                future = instance.serving if plan.problems else instance.will_serve
                if instance.serving:
                    now += gateways.replicas(node, plan.address, name, instance.serving.endpoints, is_now=True)
                if future:
                    after += gateways.replicas(node, plan.address, name, future.endpoints, is_now=False)
        self._unsure = {*fleet.lost_gateways, *fleet.later_gateways}  # they may not be routing at all
        self.now, self.after = Routes(now), Routes(after)
        self._keys = _telling_keys({replica.keys for replica in [*now, *after]})

    def clients_of(self, replica: Replica) -> list[Client]:
        """Behind a gateway, its clients come through that."""
        keys = [ANY_KEY, *sorted(replica.keys & self._keys)] if replica.needs_key else [ANY_KEY, NO_KEY]
        return [Client(replica.model, key, entry) for entry in replica.gateways or replica.entries for key in keys]

    def stand_ins(self, replicas: Iterable[Replica], stays_up: Callable[[Replica], bool]) -> set[Replica] | None:
        """The replicas to which a gateway would send the clients of these, or None if some client would have none."""
        found = set()
        for replica in replicas:
            if not replica.gateways or any(gateway.host in self._unsure for gateway in replica.gateways):
                return None
            for client in self.clients_of(replica):
                others = (other for other in self.now.who_can_serve(client) if other.node != replica.node)
                stand_in = next(filter(stays_up, others), None)
                if stand_in is None:
                    return None
                found.add(stand_in)
        return found


class _Gateways:
    """One that was read tells which routes it has, and which of them work. The others are taken to have all."""

    def __init__(self, fleet: Fleet) -> None:
        self._read = fleet.gateways
        self._unread = [*fleet.lost_gateways, *fleet.skipped_gateways, *fleet.later_gateways]
        self._routes = {
            name: {route["server"]: route for route in gateway.state["routes"]} for name, gateway in self._read.items()
        }

    def replicas(
        self, node: str, address: str, instance: str, endpoints: Iterable[Endpoint], is_now: bool
    ) -> Iterator[Replica]:
        for endpoint in endpoints:
            entries = {Entry("loopback", node) if ipaddress.ip_address(endpoint.host).is_loopback else NETWORK}
            for gateway in [*self._read, *self._unread]:
                route = route_to(node, address, endpoint, is_gateway=node == gateway)
                if route and (not is_now or gateway not in self._read or self._works(gateway, route)):
                    entries.add(Entry("gateway", gateway))
            keys = endpoint.client_tags
            yield Replica(node, instance, endpoint.alias, keys, bool(keys) or endpoint.needs_key, frozenset(entries))

    def outside(self, read: Collection[str]) -> Iterator[Replica]:
        """Only a gateway knows what the other nodes serve."""
        for name, gateway in self._read.items():
            for route in kept_routes_of(gateway):
                if route["node"] not in read and not route["resting"] and not _is_down(gateway.state, route):
                    entries = frozenset([Entry("gateway", name)])
                    keys = gateway.state["access"].grant(route["node"], route["instance"]) or frozenset(
                        route["key_tags"]
                    )
                    yield Replica(route["node"], "", route["model"], keys - {NO_KEY}, not route["keyless"], entries)

    def _works(self, gateway: str, route: Route) -> bool:
        saved = self._routes[gateway].get(route["server"])
        if saved is None or _is_down(self._read[gateway].state, route):
            return False
        if route["keyless"] or saved["server_key"] == route["server_key"] != "":
            return True
        return not set(saved["key_tags"]).isdisjoint(route["key_tags"])


def _is_down(gateway: GatewayState, route: Route) -> bool:
    return gateway["statuses"].get(route["server"], UP) != UP


def _of_earlier_plays(fleet: Fleet, read: Collection[str], gateways: _Gateways) -> Iterator[Replica]:
    for node, outcome in fleet.earlier_outcomes.items():
        if node not in read:
            serving = [endpoint for endpoint in outcome.endpoints if endpoint.state == "serving"]
            yield from gateways.replicas(node, outcome.address, "", serving, is_now=False)


def _telling_keys(key_sets: Collection[frozenset[str]]) -> frozenset[str]:
    """Keys that the same servers take fare alike, so one of them can stand for all."""
    by_servers: dict[tuple[bool, ...], str] = {}
    for key in sorted(frozenset().union(*key_sets)):
        by_servers.setdefault(tuple(key in key_set for key_set in key_sets), key)
    return frozenset(by_servers.values())
