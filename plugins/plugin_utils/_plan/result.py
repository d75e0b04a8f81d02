"""The plan of one host."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ...module_utils._contracts.probe import ProbeResult
from ...module_utils._contracts.spec import Head, ServerState, Worker
from .endpoints import Endpoint, Service, service_of
from .hosts import Node
from .work import Diff, Work


class InstancePlan(NamedTuple):
    running: Service | None = None
    probe: ProbeResult | None = None  # of the running one
    command: Sequence[str] = ()  # likewise
    wanted: Service | None = None  # if it is to switch
    is_same: bool = False  # it only restarts, and keeps its previous release
    leaving: bool = False
    next_state: ServerState | None = None  # if llama_state changes
    earlier_workers: Sequence[Worker] = ()  # of the release that a rollback would bring back

    @property
    def serving(self) -> Service | None:
        """What clients get from it now."""
        if self.running and self.probe and self.running.state == "serving":
            return self.running
        return None

    @property
    def upcoming(self) -> Service | None:
        """What takes the place of the running one, with or without a restart."""
        if self.wanted:
            return self.wanted
        if not self.running or not self.next_state:
            return None
        return self.running.changed(state=self.next_state)

    @property
    def will_serve(self) -> Service | None:
        """What clients get from it once its node has switched."""
        if self.leaving:
            return None
        if self.upcoming:
            return self.upcoming if self.upcoming.state == "serving" else None
        return self.serving

    @property
    def future_workers(self) -> Sequence[Worker]:
        service = self.wanted or self.running
        return service.workers if service and not self.leaving else ()

    @property
    def needs_new_route(self) -> bool:
        """Whether a gateway that stayed as it is would lose it."""
        old, new = self.running, self.wanted
        if not old or not old.gated:
            return False
        if not new:
            return self.leaving
        return _addresses(old) != _addresses(new) or _lacks_a_key(old.endpoints[0], new.endpoints[0])


def _addresses(service: Service) -> set[tuple[object, ...]]:
    return {(x.alias, x.host, x.port, x.tls, *x.certificates) for x in service.endpoints}


def _lacks_a_key(old: Endpoint, new: Endpoint) -> bool:
    """A gateway passes on its clients' keys to a server until it has that server's own."""
    if not new.server_key or old.server_key:
        return False
    return not old.key_tags or not set(old.key_tags) <= set(new.key_tags)


def running_instances(node: Node) -> dict[str, InstancePlan]:
    """The plan of a node that does not change. An instance that has left the inventory counts while it is to run."""
    listed = {server.name for server in node.settings.instances}
    instances = {}
    for name, found in node.state["instances"].items():
        release, previous = found["release"], found["previous"]
        if not release or not (name in listed or name in node.releases_in_use):
            continue
        service = service_of(release["spec"], release["key_tags"], release["certificate"], node, name)
        earlier_workers = previous["spec"]["workers"] if previous else []
        instances[name] = InstancePlan(service, found["probe"], release["command"], earlier_workers=earlier_workers)
    return instances


def needs_new_routes(instances: Mapping[str, InstancePlan]) -> bool:
    return any(instance.needs_new_route for instance in instances.values())


class WorkerStatus(NamedTuple):
    head: Head | None  # unless it has never started
    runs: bool
    is_well: bool


@dataclass(frozen=True)
class Plan:
    """What the plans of a node and of a gateway have in common. One with problems is refused, and has no steps."""

    address: str
    steps: Sequence[str] = field(default_factory=list)
    diff: Sequence[Diff] = field(default_factory=list)
    problems: Sequence[str] = field(default_factory=list)
    warnings: Sequence[str] = field(default_factory=list)


@dataclass(frozen=True)
class NodePlan(Plan):
    work: Work = field(default_factory=Work)
    instances: Mapping[str, InstancePlan] = field(default_factory=dict)
    workers: Mapping[str, WorkerStatus] = field(default_factory=dict)  # those on this node, by instance
    # By instance, the workers on other nodes that a removed one needs in order to return
    workers_of_removed: Mapping[str, Sequence[Worker]] = field(default_factory=dict)
    recoveries: Sequence[str] = ()  # the steps that only restart a server that is down
    unresolved: Sequence[str] = ()  # steps for the models that were not looked up

    @property
    def pending(self) -> list[str]:
        """The instances that are to switch."""
        return [name for name, instance in self.instances.items() if instance.wanted]

    @property
    def drift(self) -> list[str]:
        """How the node differs from its settings. The other steps depend on the size of a model that is unknown."""
        return list(self.unresolved) or [step for step in self.steps if step not in self.recoveries]
