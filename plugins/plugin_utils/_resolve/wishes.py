"""What each host is to run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ...module_utils._contracts.jobs import ReturnOrder
from ...module_utils._contracts.model import Pin
from ...module_utils._contracts.spec import PlannedMemory, ServerSpec
from .._plan.hosts import Node
from .._plan.result import NodePlan
from .._plan.sized import Choice
from .._platforms.engine import Engine
from .._settings.typed import ServerSettings
from .fleet import Fleet
from .kinds import with_kind


class Server(NamedTuple):
    """An instance of the inventory, with one or more models."""

    settings: ServerSettings
    engine: Engine | None  # unless it is refused, or no role of the run needs it
    pins: Mapping[str, Pin]  # by asset, as far as they are known

    @property
    def models(self) -> list[Choice]:
        """None of them, unless the engine and every file are known."""
        assets = self.settings.assets
        if not self.engine or not assets or any(asset.key not in self.pins for asset in assets):
            return []
        choices = []
        for model in self.settings.served:
            weights, *side_files = model.assets
            side_pins = {asset.role: self.pins[asset.key] for asset in side_files}
            pin = self.pins[weights.key]
            choices.append(Choice(with_kind(model, pin["resolution"]["header"]), self.engine, pin, side_pins))
        return choices


class Worker(NamedTuple):
    """A node's part in another node's model."""

    settings: ServerSettings  # it takes its engine, threads and environment from these
    engine: Engine | None
    head: str


class Return(NamedTuple):
    """An instance that goes back to its previous release."""

    order: ReturnOrder
    leaves: ServerSpec | None  # unless it was removed
    spec: ServerSpec
    memory: PlannedMemory
    key_tags: list[str]
    certificate: str

    @property
    def name(self) -> str:
        return self.order["instance"]


@dataclass(frozen=True)
class ResolvedNode:
    name: str
    node: Node  # its settings have their versions, and name only the instances that serve
    servers: Sequence[Server] = ()
    returns: Sequence[Return] = ()
    withdrawn: Sequence[str] = ()  # the instances that a rollback removes, as the run has added them
    run: str = ""  # the name under which the node remembers this run
    earlier_runs: Sequence[str] = ()
    worker: Worker | None = None  # if a head of this run asks for one
    is_asked_to_lend: bool = False  # by any head of the inventory
    freed_workers: Sequence[str] = ()  # those that run here, and whose heads are to leave this node
    problems: Sequence[str] = ()
    warnings: Sequence[str] = ()
    unresolved: Sequence[str] = ()  # steps for the models that were not looked up

    @property
    def programs(self) -> list[Server | Worker]:
        """All that needs an engine."""
        return [*self.servers, self.worker] if self.worker else list(self.servers)


class ResolvedFleet(NamedTuple):
    fleet: Fleet
    nodes: Mapping[str, ResolvedNode]
    externals: Mapping[str, NodePlan]  # they have no work, so their plans are complete
