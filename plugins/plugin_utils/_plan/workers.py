"""One model on several nodes: what a node can lend, and the workers that a head's release needs.

A worker is an instance that never changes. Its name is a digest of all that it depends on, so a change starts another
beside it, on another port. The head's old release thus keeps its own workers, and can return without the controller.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import cast

from ...module_utils._base.errors import FleetError
from ...module_utils._contracts.jobs import ReleaseOrder
from ...module_utils._contracts.spec import Head, Worker
from ...module_utils._contracts.state import Link, NodeState, lacks_rpc
from .._memory import placement
from .._memory.sizing import Room
from .._memory.split import Seat, Split, seats_of
from .._platforms.engine import Engine, describe
from .._platforms.versions import version_in
from .._settings.typed import ServerSettings
from .result import Lender, Node, Sized
from .spec import worker_for_head, worker_name, worker_spec

FIRST_PORT = 31052  # below the ports that Linux gives to outgoing connections. The odd ones stay free


def lender_of(server: ServerSettings, engine: Engine, room: Room, node: Node) -> Lender:
    hardware = node.state["hardware"]
    require_rpc(engine, node.state)
    seats = seats_of(node.name, room, placement.place({}, server.env, hardware, engine.backend))
    spec = worker_spec(server, engine, [seat.device for seat in seats], hardware, node.settings)
    ports = {name: each["spec"]["port"] for name, each in node.state["workers"].items() if each["spec"]}
    return Lender(seats, server, spec, ports)


def require_rpc(engine: Engine, state: NodeState) -> None:
    """One that is still to be made is checked on the node."""
    if engine.stored and engine.recipe["kind"] != "existing" and not state["engine_facts"][engine.name]["lends"]:
        raise FleetError(lacks_rpc(f"The engine of this node, {describe(engine.recipe)},"))


def lent_seats(server: ServerSettings, engine: Engine, node: Node) -> list[Seat]:
    require_rpc(engine, node.state)
    if problems := [problem for name in server.workers for problem in _problems(name, engine, node)]:
        raise FleetError("\n".join(problems))
    return [seat for name in server.workers for seat in _lender(name, node).seats]


def workers_for(sized: Sized, node: Node) -> tuple[list[Worker], dict[str, ReleaseOrder]]:
    """The workers, and each one's release by its node."""
    workers: list[Worker] = []
    orders, numbers = {}, itertools.count()
    for name in sized.server.workers:
        lender, link = _lender(name, node), cast(Link, node.state["links"][name])  # lent_seats has checked it
        head = Head(node=node.name, instance=sized.server.name, address=link["head"])
        memory = cast(Split, sized.split).memory_on(name)
        inputs = [lender.server.env, head, link, memory, sized.choices[0].engine.name]
        instance = worker_name(lender.spec, inputs, lender.ports)
        free = (port for port in itertools.count(FIRST_PORT, 2) if port not in lender.ports.values())
        port = lender.ports.get(instance) or next(free)
        spec = worker_for_head(lender.spec, head, link["worker"], port)
        devices = [f"RPC{next(numbers)}" for _seat in lender.seats]
        workers.append(Worker(node=name, instance=instance, address=link["worker"], port=port, devices=devices))
        orders[name] = ReleaseOrder(instance=instance, spec=spec, memory=memory)
    return workers, orders


def _lender(name: str, node: Node) -> Lender:
    return cast(Lender, node.lenders[name])  # lent_seats has refused any other


def _problems(name: str, engine: Engine, node: Node) -> Iterator[str]:
    lender, link = node.lenders[name], node.state["links"].get(name)
    if isinstance(lender, str):
        yield lender
        return
    if link is None or link["worker"].startswith("127.") or link["worker"] == link["head"]:
        yield (
            f"This node finds no IPv4 address of its worker {name} other than its own. "
            f"Set llama_host on {name} to the address at which this node reaches it."
        )
    ours, theirs = version_in(engine.recipe), version_in(lender.spec["engine"])
    if ours and theirs and ours != theirs:
        yield (
            f"This node is to run llama.cpp {ours}, and its worker {name} {theirs}. "
            "They must run the same commit: give them the same llama_version."
        )
