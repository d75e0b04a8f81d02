"""Gateways that have left the group llama_gateway: which there are, and whether a run may remove them.

One on a node is found by reading the node. One on a host of its own is known from the notes that the nodes keep.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ...module_utils._contracts.shape import FleetNote, InstalledGateway, NotedGateway, Target
from .._plan.endpoints import url_of
from .._plan.hosts import Node
from .host import Gateway

_WHOLE_RUN = "Run site.yml for the whole fleet, without --limit or --tags."
_PUT_BACK = "To remove it all the same, put it back in llama_gateway for one run."


class OldGateway(NamedTuple):
    host: str
    url: str
    address: str
    why_it_stays: str  # empty if the run is to remove it
    holds_nodes: bool = True  # whether the nodes must go on serving behind it while it stays


@dataclass(frozen=True)
class Shape:
    """How the fleet differs from the one that earlier runs have left."""

    old_gateways: Sequence[OldGateway] = ()
    notes: Mapping[str, FleetNote] = field(default_factory=dict)  # by node, with the old gateways that are still there
    known: Collection[str] = ()  # the names and addresses of the nodes that were read, and their former names
    is_slice: bool = False  # of an AWX job, which sees only a part of the inventory


@dataclass(frozen=True)
class Survey:
    nodes: Mapping[str, Node]  # those that were read
    gateways: Mapping[str, Gateway]  # likewise
    group: Mapping[str, str]  # the address of each host in llama_gateway
    members: Collection[str]
    known: Collection[str]
    inventory: list[str]  # the names of its sources
    may_remove: Collection[str]  # the hosts whose gateway --limit and the tags leave to this run
    is_whole: bool  # whether all nodes are in the run
    host_of: Callable[[NotedGateway], str | None]  # in the inventory
    answers: Callable[[str], bool]  # by URL


def shape_of(survey: Survey) -> Shape:
    noted = _merged(node.state["note"] for node in survey.nodes.values())
    strays = {address: entry for address, entry in noted.items() if not _is_in_the_group(entry, survey)}
    old = [*_on_nodes(survey, strays), *_elsewhere(survey, strays.values())]
    remaining = {gateway.address for gateway in old}
    entries = {
        address: entry
        for address, entry in strays.items()
        if address in remaining or not _is_of(entry, survey.inventory)
    }
    for name, gateway in survey.gateways.items():
        entries[gateway.address] = _entry_of(name, gateway, noted.get(gateway.address), survey.inventory)
    gateways = [entries[address] for address in sorted(entries)]
    notes = {
        name: FleetNote(name=name, gateways=gateways)
        for name, node in survey.nodes.items()
        if gateways or node.state["note"]
    }
    return Shape(old, notes, survey.known)


def _is_in_the_group(entry: NotedGateway, survey: Survey) -> bool:
    """Its ansible_host may have changed, from a name to an address for instance."""
    if entry["address"] in survey.group.values():
        return True
    if entry["name"] not in survey.group:
        return False
    gateway = survey.gateways.get(entry["name"])
    return gateway is None or gateway.state["machine"] == entry["machine"]


def is_one_of(installed: InstalledGateway, gateways: Iterable[Gateway]) -> bool:
    """The inventory may have one machine under two names."""
    return any(installed["invocation"] == gateway.state["invocation"] != "" for gateway in gateways)


def why_it_is_needed(host: str, installed: InstalledGateway, known: Collection[str]) -> str:
    """Empty if it serves only nodes that the run has read."""
    others = [target for target in installed["targets"] if not _is_known(target, host, known)]
    if len(others) < len(installed["targets"]):
        others = [target for target in others if target["may_answer"]]
    if not others:
        return ""
    return (
        f"It routes to {others[0]['node']}, which this run has not read. Include that node, "
        f"or, if it has left the fleet, put {host} back in llama_gateway for one run."
    )


def _is_known(target: Target, host: str, known: Collection[str]) -> bool:
    is_local = target["address"] == "127.0.0.1"
    return target["node"] in known or (host if is_local else target["address"]) in known


def _on_nodes(survey: Survey, strays: Mapping[str, NotedGateway]) -> Iterator[OldGateway]:
    for name, node in survey.nodes.items():
        installed = node.state["gateway"]
        if not installed or node.address in survey.group.values() or is_one_of(installed, survey.gateways.values()):
            continue
        fleet = {*survey.known, *survey.members}
        if installed["targets"] and not any(_is_known(target, name, fleet) for target in installed["targets"]):
            continue  # it is another fleet's
        url = url_of(node.address, installed["host"] or "0.0.0.0", installed["port"], installed["tls"])
        reason = _why_not_now(name, strays.get(node.address), survey) or why_it_is_needed(name, installed, survey.known)
        yield OldGateway(name, url, node.address, reason)


def _elsewhere(survey: Survey, strays: Iterable[NotedGateway]) -> Iterator[OldGateway]:
    for entry in strays:
        host, url, address = survey.host_of(entry), entry["url"], entry["address"]
        node = survey.nodes.get(host or "")
        if node and (node.address == address or node.state["gateway"]):
            continue  # the node has told whether it has one
        if host and not node:
            is_all_read = survey.is_whole and host not in survey.members
            reason = _why_not_now(host, entry, survey) or ("" if is_all_read else _WHOLE_RUN)
            yield OldGateway(host, url, address, reason)
        elif survey.answers(url) and _is_of(entry, survey.inventory):
            reason = (
                f"Its host has left the inventory, so it keeps the routes and keys that it has. To remove it, list "
                f"{address} as a host outside llama_gateway, and run site.yml."
            )
            yield OldGateway(entry["name"], url, address, reason, holds_nodes=False)
        elif survey.answers(url):
            yield OldGateway(entry["name"], url, address, _of_another_inventory(entry))


def _why_not_now(host: str, entry: NotedGateway | None, survey: Survey) -> str:
    if entry and not _is_of(entry, survey.inventory):
        return _of_another_inventory(entry)
    if not entry and not survey.group:
        return f"No run has noted which inventory deployed it. Use that one. {_PUT_BACK}"
    return "" if host in survey.may_remove else _WHOLE_RUN


def _of_another_inventory(entry: NotedGateway) -> str:
    sources = " and ".join(entry["inventories"][-1])
    return f"It was deployed from another inventory, {sources}. Use that one. {_PUT_BACK}"


def _is_of(entry: NotedGateway, inventory: Collection[str]) -> bool:
    return any(set(sources) <= set(inventory) for sources in entry["inventories"])


def _entry_of(name: str, gateway: Gateway, noted: NotedGateway | None, inventory: list[str]) -> NotedGateway:
    inventories = noted["inventories"] if noted else []
    if not noted or not _is_of(noted, inventory):
        inventories = sorted([*inventories, inventory])
    listener = gateway.listener
    url = url_of(gateway.address, listener["host"] or "0.0.0.0", listener["port"], listener["tls"])
    return NotedGateway(
        name=name, machine=gateway.state["machine"], address=gateway.address, url=url, inventories=inventories
    )


def _merged(notes: Iterable[FleetNote | None]) -> dict[str, NotedGateway]:
    """By address. A node that has missed a run knows less than the others."""
    merged: dict[str, NotedGateway] = {}
    for note in filter(None, notes):
        for entry in note["gateways"]:
            first = merged.get(entry["address"], entry)
            more = [sources for sources in entry["inventories"] if sources not in first["inventories"]]
            merged[entry["address"]] = {**first, "inventories": sorted([*first["inventories"], *more])}
    return merged
