"""The ports of a node's instances, now that it is known which ones they and other programs have."""

from __future__ import annotations

from dataclasses import replace

from ...module_utils._contracts.state import InstanceState
from .._gateway.host import Gateway
from .._plan.hosts import Node
from .._settings.ports import Held, sharing_a_port, with_free_ports
from .._settings.typed import Mistake, ServerSettings


def with_ports(node: Node, gateway: Gateway | None) -> Node:
    """`gateway` is the one on the same host."""
    instances = dict(node.state["instances"])
    specs = {name: found["release"]["spec"] for name, found in instances.items() if found["release"]}
    if "rollback" not in node.settings.force:  # on another port, one that a rollback has removed would pass for new
        rejected = {name: found["rejected"]["spec"] for name, found in instances.items() if found["rejected"]}
        specs = {**rejected, **specs}
    held = {name: Held(spec["port"], spec.get("displaced_from", 0)) for name, spec in specs.items()}
    in_use = set(node.state["listening"])
    # A rollback needs these.
    in_use.update(found["previous"]["spec"]["port"] for found in instances.values() if found["previous"])
    if gateway:
        in_use.add(gateway.settings.gateway_port)
    servers = with_free_ports(node.settings.instances, held, in_use)
    for server in servers:
        instances[server.name] = _with_port_owner(instances[server.name], server, held.get(server.name))
    return replace(
        node,
        settings=replace(node.settings, instances=servers),
        state={**node.state, "instances": instances},
        mistakes=[*node.mistakes, *_claims_on_given_ports(servers)],
    )


def _with_port_owner(found: InstanceState, server: ServerSettings, held: Held | None) -> InstanceState:
    """The read has asked about its default port."""
    if server.default_port in (0, server.port):
        return found
    return {**found, "port_owner": found["release_port_owner"] if held and held.port == server.port else None}


def _claims_on_given_ports(servers: list[ServerSettings]) -> list[Mistake]:
    mistakes = []
    for port, sharing in sharing_a_port(servers).items():
        for keeper in (server for server in sharing if server.default_port):
            others = " and ".join(server.name for server in sharing if server is not keeper)
            message = (
                f"The instance {keeper.name} has port {port}, and keeps it for its clients. "
                f"Give {others} another llama_port, or first give {keeper.name} one."
            )
            mistakes.append(Mistake("llama_port", message))
    return mistakes
