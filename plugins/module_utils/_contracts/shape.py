"""What a node knows of the fleet around it. A run learns from this what has changed in the inventory."""

from __future__ import annotations

from typing import TypedDict

from .._base import layout

NOTE = layout.STATE / "fleet.json"


class NotedGateway(TypedDict):
    name: str
    machine: str
    address: str
    url: str
    inventories: list[list[str]]  # each that has made it a gateway, as the names of its sources


class FleetNote(TypedDict):
    """A cloned disk brings it along, so by itself it is never a reason to remove anything."""

    name: str  # the node's own
    gateways: list[NotedGateway]


class Target(TypedDict):
    node: str
    address: str
    may_answer: bool


class InstalledGateway(TypedDict):
    host: str
    port: int
    tls: bool
    invocation: str  # equal only if two names of the inventory lead to one running gateway
    targets: list[Target]


class OldGatewayRequest(TypedDict, total=False):
    """An empty one only looks."""

    drain_timeout: int  # asks it to stop, and to remove its services
    handed_over: bool  # asks it to remove its files. Its record of use goes too, if another gateway has that
    note: FleetNote
