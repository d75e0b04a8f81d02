"""Records that name a host which the inventory now calls otherwise. They are read as if they had the new name."""

from __future__ import annotations

import copy
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from ...module_utils._contracts.router import Route
from ...module_utils._contracts.spec import Head, Worker
from .._gateway.host import Gateway
from .._gateway.routes import server_name
from .._plan.hosts import Node


def new_names(nodes: Mapping[str, Node], members: Collection[str]) -> dict[str, str]:
    """By former name, as the nodes' notes have it."""
    noted = {node.state["note"]["name"]: name for name, node in nodes.items() if node.state["note"]}
    return {former: name for former, name in noted.items() if former not in members}


def gateway_renamed(
    name: str, gateway: Gateway, newcomers: Mapping[str, list[str]], noted: Mapping[str, str]
) -> Gateway:
    """`newcomers` are the nodes to which it has no route, each with its address and those of its servers."""
    by_address = {address: node for node, addresses in newcomers.items() for address in addresses}
    by_address["127.0.0.1"] = name
    renamed = {}
    for route in gateway.state["routes"]:
        node = by_address.get(route["address"]) or noted.get(route["node"])
        if route["node"] not in gateway.nodes and node and node in newcomers:
            renamed[route["node"]] = node
    state = copy.deepcopy(gateway.state)
    for route in state["routes"]:
        if route["node"] in renamed:
            former_server, node = route["server"], renamed[route["node"]]
            _rename(route, node, newcomers[node][0])
            if former_server in state["statuses"]:
                state["statuses"][route["server"]] = state["statuses"].pop(former_server)
            if former_server in state["status_seconds"]:
                state["status_seconds"][route["server"]] = state["status_seconds"].pop(former_server)
    grants = {renamed.get(node, node): own for node, own in state["access"].grants.items()}
    state["access"] = state["access"]._replace(grants=grants)
    return replace(gateway, state=state, renamed={**gateway.renamed, **renamed})


def _rename(route: Route, node: str, address: str) -> None:
    if route["address"] == route["node"]:  # it has no ansible_host
        route["address"] = address
    route["node"] = node
    route["server"] = server_name(node, route["model"], route["address"], route["port"], route["tls"])


def nodes_renamed(nodes: Mapping[str, Node], members: Collection[str]) -> dict[str, Node]:
    """The heads and workers that name a renamed host. They know each other by address, and by the worker's instance."""
    renamed = {}
    for name, node in nodes.items():
        if all(record["node"] in members for record in [*_workers_of(node), *_heads_of(node)]):
            continue
        renamed[name] = node = replace(node, state=copy.deepcopy(node.state))
        for worker in _workers_of(node):
            if worker["node"] not in members:
                worker["node"] = next(_nodes_with(worker, node, nodes), worker["node"])
        for instance, found in node.state["workers"].items():
            head = found["spec"]["head"] if found["spec"] else None
            if head and head["node"] not in members:
                head["node"] = next(_heads_with(instance, head, name, nodes), head["node"])
    return renamed


def _workers_of(node: Node) -> Iterator[Worker]:
    for found in node.state["instances"].values():
        for release in (found["release"], found["previous"], found["rejected"]):
            if release:
                yield from release["spec"]["workers"]


def _heads_of(node: Node) -> list[Head]:
    return [found["spec"]["head"] for found in node.state["workers"].values() if found["spec"]]


def _nodes_with(worker: Worker, head: Node, nodes: Mapping[str, Node]) -> Iterator[str]:
    yield from (name for name, link in head.state["links"].items() if link and link["worker"] == worker["address"])
    yield from (name for name, node in nodes.items() if worker["instance"] in node.state["workers"])


def _heads_with(instance: str, head: Head, worker_node: str, nodes: Mapping[str, Node]) -> Iterator[str]:
    for name, node in nodes.items():
        link = node.state["links"].get(worker_node)
        is_its_user = any(worker["instance"] == instance for worker in _workers_of(node))
        if is_its_user or (link and link["head"] == head["address"]):
            yield name
