"""What goes into the plan of one node, and what comes out."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Callable, NamedTuple, TypedDict, TypeVar, Union

from ...module_utils._base.errors import FleetError
from ...module_utils._contracts.jobs import ProofRequest, ReleaseOrder, SupplyRequest, SwitchRequest, TuningRequest
from ...module_utils._contracts.lock import BundleIndex, Calibration, Lock
from ...module_utils._contracts.model import Pin, Resolution
from ...module_utils._contracts.probe import ProbeResult
from ...module_utils._contracts.spec import Head, PlannedMemory, ServerState, Worker, WorkerTemplate, folder_of
from ...module_utils._contracts.state import NodeState
from .._memory.sizing import Tenant
from .._memory.split import Seat, Split
from .._platforms.engine import Engine
from .._settings.scope import Scope
from .._settings.typed import Mistake, NodeSettings, ServerSettings
from .._sharing.rounds import Want

Lookup = Union[Resolution, str]  # what a model's name means, or why that could not be found out


class Certificate(NamedTuple):
    """As it stands at the time of the run, for one host."""

    serial: int
    last_day: str
    days_left: int
    has_begun: bool
    names: list[str]
    covers_host: bool


@dataclass(frozen=True)
class Node:
    """A node as it was read."""

    address: str
    settings: NodeSettings
    state: NodeState
    scope: Scope
    mistakes: Sequence[Mistake] = ()
    warnings: Sequence[str] = ()
    lookups: Mapping[str, Lookup] = field(default_factory=dict)  # by asset
    certificates: Mapping[str, Certificate] = field(default_factory=dict)  # by PEM text
    lock: Lock | None = None
    bundle: BundleIndex | None = None
    calibrations: Mapping[str, Calibration] = field(default_factory=dict)
    name: str = ""  # only where it is a head or a worker
    lenders: Mapping[str, Lender | str] = field(default_factory=dict)  # its workers, or why one cannot be used


class Lender(NamedTuple):
    """What a node has to lend, beside its own instances."""

    seats: list[Seat]
    server: ServerSettings
    spec: WorkerTemplate
    ports: dict[str, int]  # of the workers that it holds


@dataclass(frozen=True)
class External:
    """A host whose servers someone else runs, as they were seen over HTTP."""

    address: str
    settings: NodeSettings
    sightings: Mapping[str, ExternalServer]  # by instance. One that is stopped is not looked at
    warnings: Sequence[str] = ()
    trouble: str = ""  # why they could not be seen. The gateway then keeps what it knew


class ExternalServer(NamedTuple):
    probe: ProbeResult
    keys: list[str]  # those of the settings that it accepts

    @property
    def name(self) -> str:
        """Without --alias, a server may report the whole path of its file."""
        model = self.probe["model"]
        return model.rpartition("/")[2] if model.endswith(".gguf") else model


class Offered(NamedTuple):
    """One of a router's models."""

    alias: str
    other_names: Sequence[str]
    parallel: int
    devices: list[str]
    kind: str
    context: int  # or 0, where only the inventory is known


class Endpoint(NamedTuple):
    """A release as its clients and the gateway see it."""

    alias: str
    host: str
    port: int
    tls: bool
    parallel: int
    gated: bool
    devices: list[str]
    key_tags: list[str]
    kind: str  # completion, embedding or rerank
    anonymous: bool  # it is meant to be used without a key. A server on loopback may merely have none
    other_names: Sequence[str] = ()
    key_names: Sequence[tuple[str, str]] = ()  # tags, with the names that the inventory gives their keys
    state: ServerState = "serving"
    external: bool = False
    has_other_keys: bool = False  # which the gateway is not to accept
    models: Sequence[Offered] = ()
    on_demand: bool = False  # it is one of those
    context: int = 0  # likewise
    workers: Sequence[Worker] = ()
    pending: bool = False  # a rollout is to start it, and may fail to

    def each(self) -> list[Endpoint]:
        """One for each of its models."""
        return [self._replace(**model._asdict(), models=(), on_demand=True) for model in self.models] or [self]

    @property
    def aliases(self) -> list[str]:
        return [model.alias for model in self.models] or [self.alias]

    def stopped(self, listed_tags: Collection[str]) -> Endpoint:
        """It gets its new keys before it runs again, so the gateway need not accept the old ones."""
        kept = [tag for tag in self.key_tags if tag in listed_tags]
        return self._replace(state="stopped", key_tags=kept, has_other_keys=kept != self.key_tags)


@dataclass
class InstancePlan:
    running: Endpoint | None = None
    probe: ProbeResult | None = None  # of the running one
    command: list[str] = field(default_factory=list)  # likewise
    wanted: Endpoint | None = None  # if it is to switch
    is_same: bool = False  # it only restarts, and keeps its previous release
    leaving: bool = False
    next_state: ServerState | None = None  # if llama_state changes
    listed_tags: Collection[str] = ()  # of the inventory's keys, if it is to stop
    earlier_workers: Sequence[Worker] = ()  # of the release that a rollback would bring back
    worker_orders: dict[str, ReleaseOrder] = field(default_factory=dict)  # by node, for the release that it is to run

    @property
    def serves(self) -> bool:
        return bool(self.running and self.probe and self.running.state == "serving")

    @property
    def upcoming(self) -> Endpoint | None:
        """What takes the place of the running one, with or without a restart."""
        if self.wanted or not (self.running and self.next_state):
            return self.wanted
        is_to_stop = self.next_state == "stopped"
        return self.running.stopped(self.listed_tags) if is_to_stop else self.running._replace(state=self.next_state)

    @property
    def needs_new_route(self) -> bool:
        old, new = self.running, self.wanted
        if not old or not old.gated:
            return False
        if not new:
            return self.leaving
        locks_out = bool(old.key_tags and new.key_tags) and set(old.key_tags).isdisjoint(new.key_tags)
        return locks_out or ({*old.aliases}, old.host, old.port, old.tls) != (
            {*new.aliases},
            new.host,
            new.port,
            new.tls,
        )


class AgentWork(TypedDict):
    python: str
    path: str
    missing: bool
    share: bool  # it becomes the shared agent at once, as no server depends on that


class UnitWork(TypedDict):
    files: list[str]
    enable: list[str]


class TuningWork(TypedDict):
    request: TuningRequest
    at_boot: bool


class LendWork(TypedDict):
    """Before its head switches, a worker is started and its port is tried."""

    request: SwitchRequest | None  # unless it runs
    worker: Worker
    head: Head
    witness: str  # a third host, if the run has one


class Work(TypedDict, total=False):
    """There is no key where there is nothing to do."""

    packages: list[str]
    docker_restart: bool
    account: list[str]  # its groups
    folders: list[str]
    agent: AgentWork
    engines: list[Want]
    models: list[Want]
    docker_start: bool
    docker_nvidia: bool
    images: SupplyRequest
    bundled_images: list[Want]
    tuning: TuningWork
    proof: ProofRequest
    units: UnitWork
    releases: list[ReleaseOrder]
    previous: list[str]
    lend: LendWork
    switch: SwitchRequest
    share_agent: AgentWork


# Each role's share of the work. Whichever role runs first also does the work of `prerequisites`.
SHARES = {
    "prerequisites": ("packages", "docker_restart", "account", "folders", "agent"),
    "build": ("engines",),
    "model": ("models",),
    "runtime": ("docker_start", "docker_nvidia", "images", "bundled_images"),
    "tuning": ("tuning", "proof"),
    "service": ("units", "releases", "previous", "lend", "switch", "share_agent"),
}


class Diff(TypedDict):
    """A change in the format of Ansible's --diff."""

    before_header: str
    after_header: str
    before: str
    after: str


_T = TypeVar("_T")


@dataclass
class Plan:
    """What the plans of a node and of a gateway have in common. One with problems is refused."""

    address: str
    steps: list[str] = field(default_factory=list)
    diff: list[Diff] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def attempt(self, function: Callable[..., _T], *arguments: object) -> _T | None:
        """A refusal is noted, and planning goes on to find the others."""
        try:
            return function(*arguments)
        except FleetError as error:
            self.problems.append(str(error))
            return None


class Lent(NamedTuple):
    head: Head | None  # unless it has never started
    runs: bool
    is_well: bool


@dataclass
class NodePlan(Plan):
    work: Work = field(default_factory=Work)
    instances: dict[str, InstancePlan] = field(default_factory=dict)
    taking_over: list[str] = field(default_factory=list)  # the models that another service has clients for
    recoveries: list[str] = field(default_factory=list)  # the steps that only restart a server that is down
    unresolved: list[str] = field(default_factory=list)  # steps for the models that were not looked up
    shortfall: int = 0  # the bytes that it lacks for an instance which workers could help
    lender: Lender | None = None
    lent: dict[str, Lent] = field(default_factory=dict)  # its workers, by instance

    @property
    def pending(self) -> list[str]:
        """The instances that are to switch."""
        return [name for name, instance in self.instances.items() if instance.wanted]

    @property
    def serving(self) -> list[str]:
        """The models that a restart would take from clients."""
        return [
            *(y for x in self.instances.values() if x.running and x.serves for y in x.running.aliases),
            *self.taking_over,
        ]

    @property
    def will_serve(self) -> list[str]:
        staying = [x.upcoming or (x.running if x.probe else None) for x in self.instances.values() if not x.leaving]
        return [x for endpoint in staying if endpoint and endpoint.state == "serving" for x in endpoint.aliases]

    @property
    def needs_new_routes(self) -> bool:
        """Whether a gateway that stayed as it is would lose one of the node's servers."""
        return any(instance.needs_new_route for instance in self.instances.values())

    @property
    def changes_keys(self) -> bool:
        return any(old != new for old, new in self._keys_behind_gateway())

    @property
    def drops_a_key(self) -> bool:
        """A gateway that was not read may know only that one."""
        return any(old - new for old, new in self._keys_behind_gateway())

    def _keys_behind_gateway(self) -> list[tuple[set[str], set[str]]]:
        pairs = [(instance.running, instance.wanted) for instance in self.instances.values()]
        return [(set(old.key_tags), set(new.key_tags)) for old, new in pairs if old and new and old.gated]

    @property
    def drift(self) -> list[str]:
        """How the node differs from its settings. The other steps depend on the size of a model that is unknown."""
        return self.unresolved or [step for step in self.steps if step not in self.recoveries]

    def switch(self) -> SwitchRequest:
        """The request of the switch job, without the names of the releases, which are known only after staging."""
        return self.work.setdefault("switch", {})


@dataclass(frozen=True)
class Choice:
    """An instance or one of its models, with the engine, the model and the side files that it is to run."""

    server: ServerSettings
    engine: Engine
    pin: Pin
    side_pins: dict[str, Pin]  # by role

    def is_stored(self, state: NodeState) -> bool:
        return self.engine.stored and all(has_model(pin, state) for pin in (self.pin, *self.side_pins.values()))


class Boost(NamedTuple):
    """Flags that the plan adds of its own accord."""

    flags: Mapping[str, str]
    why: str


class Sized(NamedTuple):
    """An instance at its planned size."""

    server: ServerSettings
    choices: list[Choice]  # one for each of its models
    tenants: list[Tenant]  # likewise
    memory: PlannedMemory
    split: Split | None = None
    boosts: Mapping[str, Sequence[Boost]] = {}  # by model

    @property
    def side_pins(self) -> dict[str, Pin]:
        """By their places in the release: all but the first model."""
        pins = {
            folder_of(index) + role: pin
            for index, choice in enumerate(self.choices)
            for role, pin in {"": choice.pin, **choice.side_pins}.items()
        }
        return {place: pin for place, pin in pins.items() if place}


def has_model(pin: Pin, state: NodeState) -> bool:
    return all(state["models"].get(file["sha256"] or "") for file in pin["resolution"]["files"])
