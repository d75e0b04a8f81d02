"""Where a server listens if it is to listen everywhere. Its URL holds the host's address, and must answer."""

from __future__ import annotations

from dataclasses import replace

from .._settings.typed import GatewaySettings, NodeSettings

ALL_IPV4, BOTH_FAMILIES = "0.0.0.0", "::"


def is_ipv6(address: object) -> bool:
    """`address` is whatever the inventory holds: it may also be a name."""
    return ":" in str(address)


def node_on_ipv6(settings: NodeSettings) -> NodeSettings:
    servers = [replace(each, host=BOTH_FAMILIES) if each.host == ALL_IPV4 else each for each in settings.instances]
    return replace(settings, instances=servers)


def gateway_on_ipv6(settings: GatewaySettings) -> GatewaySettings:
    return replace(settings, gateway_host=settings.gateway_host or BOTH_FAMILIES)
