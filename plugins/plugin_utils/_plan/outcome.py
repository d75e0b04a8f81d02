"""What a node runs now: its plan, together with how far it has got. Reports and routes both come from here."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from ...module_utils._contracts.jobs import Outcome
from ...module_utils._contracts.probe import ProbeResult
from .result import Endpoint, InstancePlan, NodePlan

Failure = Literal["unreachable", "refused", "failed"]
State = Literal["answering", "busy", "asleep", "unloaded", "drained", "stopped", "down", "pending", "new", "failed"]


@dataclass
class Progress:
    """What has happened to a node in this run."""

    failure: Failure | None = None
    message: str = ""
    taken: set[str] | None = None  # the roles that have taken their share, once the plan has been shown
    staged: bool = False  # it is ready for its batch
    releases: dict[str, str] = field(default_factory=dict)
    builds: dict[str, str] = field(default_factory=dict)  # of those releases
    lent: bool = False  # the worker that its head is to use runs, and keeps other hosts out
    switched: bool = False
    uncertain: bool = False  # its switch has begun, and how that ended is not known
    unreached: str = ""  # why the gateway cannot use its new servers
    replaced: list[str] = field(default_factory=list)  # the instances that a rollback would bring back
    probes: dict[str, ProbeResult] = field(default_factory=dict)


class ServerOutcome(NamedTuple):
    instance: str
    endpoint: Endpoint  # the one that it runs, or else the one that it is to run
    state: State
    probe: ProbeResult | None
    installed: bool = True

    @property
    def is_proved(self) -> bool:
        return self.state in ("answering", "busy", "asleep", "unloaded")


class NodeOutcome(NamedTuple):
    address: str
    failure: Failure | None
    servers: list[ServerOutcome]
    endpoints: list[Endpoint]  # all that may be listening from now on, the newest first
    keeps_old_keys: bool  # whether it was to get other keys, and has not
    lending: tuple[str, str] | None = None  # the head of its worker, and that worker's state


def outcome_of(plan: NodePlan, progress: Progress, checking: bool = False, settled: bool = False) -> NodeOutcome:
    """`settled` says that no more switches will begin in this run."""
    going = not plan.problems and (progress.staged or checking)
    failure = "refused" if plan.problems else progress.failure
    if not failure and not going and "switch" in plan.work:
        failure = "failed"  # while staging
    servers, endpoints, keeps_old_keys = [], [], False
    for name, instance in plan.instances.items():
        old, new, done = instance.running, instance.upcoming, progress.switched
        if new and (done or progress.uncertain or (going and not settled and not failure)):
            endpoints += new._replace(pending=not done).each()
        endpoints += old.each() if old and not (done and (new or instance.leaving)) else []
        keeps_old_keys |= bool(old and new and old.key_tags != new.key_tags and not done and not checking)
        if (endpoint := (new if done else None) or old or new) and not (done and instance.leaving):
            probe = progress.probes.get(name) or instance.probe
            for model in endpoint.each():
                own = probe and probe.get("models_on_demand", {}).get(model.alias, probe)
                state = _state(instance, model, own, done, failure)
                servers.append(
                    ServerOutcome(name, model, state, None if state == "stopped" else own, bool(old or done))
                )
    return NodeOutcome(plan.address, failure, servers, endpoints, keeps_old_keys, _lending(plan, progress, failure))


def _lending(plan: NodePlan, progress: Progress, failure: Failure | None) -> tuple[str, str] | None:
    if "lend" in plan.work and (failure or progress.lent or not any(each.runs for each in plan.lent.values())):
        return plan.work["lend"]["head"]["node"], "failed" if failure else "lending" if progress.lent else "new"
    found = ((x.head["node"], "lending" if x.is_well else "down") for x in plan.lent.values() if x.head and x.runs)
    return next(found, None)


def intended_outcome(plan: NodePlan) -> NodeOutcome:
    """If the whole plan is carried out."""
    return outcome_of(plan, Progress() if plan.problems else Progress(staged=True, switched=True))


def _state(
    instance: InstancePlan, endpoint: Endpoint, probe: ProbeResult | None, done: bool, failure: Failure | None
) -> State:
    is_stopped = endpoint.state == "stopped"
    if failure == "unreachable" or (failure == "failed" and (instance.upcoming or not (probe or is_stopped))):
        return "failed"
    if instance.upcoming and not done and not failure:
        return "pending" if probe or is_stopped else "down" if instance.running else "new"
    if is_stopped or (probe and endpoint.state == "drained"):
        return "stopped" if is_stopped else "drained"
    return state_of(probe) if probe else "down"


def state_of(probe: ProbeResult) -> State:
    if probe.get("status") in ("unloaded", "failed"):
        return "unloaded"
    return "asleep" if probe["asleep"] else "busy" if probe["busy"] else "answering"


def note_outcome(progress: Progress, job: str, outcome: Outcome) -> None:
    if job in ("lend", "retire"):
        return
    if job in ("switch", "settle"):
        # The job's own errors have a kind, and come after its undo. Any other says only that the job was lost.
        progress.uncertain = "error" in outcome and "error_kind" not in outcome
        progress.switched = "error" not in outcome
    if "error" in outcome:
        progress.probes, progress.replaced = {}, []
        return
    progress.probes.update(outcome.get("probes", {}))
    if job == "release":
        progress.staged, progress.releases, progress.builds = True, outcome["releases"], outcome["builds"]
    elif job == "switch":
        progress.replaced, progress.failure = outcome["replaced"], None
