"""The table that ends a run."""

from __future__ import annotations

import re
import shlex
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from ...module_utils._base.errors import OtherBytesError
from ...module_utils._base.words import called
from ...module_utils._contracts.lock import LOCK_FILE
from ...module_utils._contracts.probe import gpus_in_use
from .._plan.endpoints import url_of
from .._plan.outcome import NodeOutcome, Progress, ServerOutcome
from .._plan.result import InstancePlan, NodePlan, Plan


class Row(NamedTuple):
    node: str
    state: str
    model: str = ""
    device: str = ""
    context: str = ""
    speed: str = ""
    url: str = ""
    note: str = ""  # what clients have of a node that has failed or is refused

    @property
    def cells(self) -> list[str]:
        state = f"{self.state}, {self.note}" if self.note else self.state
        return [self.node, state, self.model, self.device, self.context, self.speed, self.url]


OLD_KEYS = "THE KEYS DID NOT CHANGE: the old ones still work on this node, and new ones do not."
HEADINGS = Row("NODE", "STATE", "MODEL", "DEVICE", "CONTEXT", "TOKENS/S", "URL")


def table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows)]
    return "\n".join("  ".join(cell.ljust(width) for cell, width in zip(row, widths)).rstrip() for row in rows)


_STATES = {"down": "DOWN", "failed": "FAILED", "new": "not installed"}


def is_quiet(plans: Iterable[Plan], progress: Iterable[Progress]) -> bool:
    """Whether every host of the run was read, and is as its settings say."""
    if any(host.failure for host in progress):
        return False
    return not any(plan.steps or plan.problems or (isinstance(plan, NodePlan) and plan.work) for plan in plans)


def still_serving(outcome: NodeOutcome, survivors: Collection[str] | None) -> list[ServerOutcome]:
    """The old releases that serve on a node whose change was not made.

    `survivors` are the instances that answered after a job had failed, or None if the node was not asked.
    """
    if outcome.failure not in ("refused", "failed"):
        return []
    if survivors is None:
        return [server for server in outcome.servers if server.is_proved]
    return [server for server in outcome.servers if server.instance in survivors and _is_to_serve(server)]


def _is_to_serve(server: ServerOutcome) -> bool:
    return server.installed and server.endpoint.state == "serving"


def rows_of(
    node: str, outcome: NodeOutcome, survivors: Collection[str] | None = None, is_staged: bool = True
) -> list[Row]:
    serving = still_serving(outcome, survivors)
    if outcome.failure == "unreachable" or (outcome.failure == "refused" and not serving):
        return [Row(node, outcome.failure.upper())]
    only_default = {server.instance for server in outcome.servers} == {"default"}
    rows = []
    for server in outcome.servers:
        row = _row(node if only_default else f"{node}/{server.instance}", outcome.address, server)
        without_figures = row._replace(state="FAILED", device="", context="", speed="")
        if outcome.failure == "refused":
            row = row._replace(state="REFUSED", note="still serving" if server in serving else _resting(server))
        elif server in serving:
            row = row._replace(note="old release serves") if server.state == "failed" else row
        elif survivors is not None and _is_to_serve(server):
            row = without_figures._replace(note="DOWN")
        elif server.state == "failed" and not _is_to_serve(server):
            row = without_figures._replace(note=_resting(server))
        elif server.state == "failed":
            row = without_figures._replace(note="" if is_staged else "not restarted")
        rows.append(row)
    if outcome.worker:
        head, state = outcome.worker
        rows.append(Row(node, _STATES.get(state, state), f"(for {head})"))
    return rows


def _row(label: str, address: str, server: ServerOutcome) -> Row:
    endpoint, probe, state = server.endpoint, server.probe, _STATES.get(server.state, server.state)
    url = url_of(address, endpoint.host, endpoint.port, endpoint.tls)
    if not probe:
        return Row(label, state, endpoint.alias, url=url if server.installed or server.state == "new" else "")
    speed = f"{probe['tokens_per_second']:.1f}" if probe["tokens_per_second"] else ""
    # Up to v1.0.0, a server does not tell where its weights are.
    named = (
        f"{','.join(endpoint.devices)} (unconfirmed)"
        if endpoint.devices
        else "external"
        if endpoint.external
        else "CPU"
    )
    device = ",".join(gpus_in_use(probe)) or named
    return Row(label, state, endpoint.alias, device, str(probe["context"]), speed, url)


def _resting(server: ServerOutcome) -> str:
    """Why it serves no client."""
    if not server.installed:
        return _STATES["new"]
    return "DOWN" if _is_to_serve(server) else server.endpoint.state


def warnings_of(plans: Iterable[tuple[str, Plan]]) -> list[str]:
    """Each once, after the names of all the hosts that have it."""
    hosts: dict[str, list[str]] = {}
    for host, plan in plans:
        for warning in plan.warnings:
            hosts.setdefault(warning, []).append(host)
    return [f"{', '.join(dict.fromkeys(names))}: {warning}" for warning, names in hosts.items()]


def causes(problems: Iterable[str]) -> str:
    """The first sentence of each. The advice that follows it is left for the end of the run."""
    return " ".join(dict.fromkeys(re.split(r"(?<=\.) |\n", problem)[0] for problem in problems))


def after_a_refusal(plan: NodePlan, rotating: bool) -> str:
    serving = [name for name, instance in plan.instances.items() if instance.probe]
    text = "Nothing was changed."
    if len(serving) == 1:
        text = f"Nothing was changed, and {called(serving[0], plan.instances)} is still serving."
    elif serving:
        text = f"Nothing was changed, and the instances {', '.join(serving)} are still serving."
    return f"{text}\n{OLD_KEYS}" if rotating else text


def after_a_failure(message: str, kind: str, is_locked: bool, keeps_old_keys: bool) -> str:
    lines = [message]
    if is_locked and kind == OtherBytesError.kind:
        lines.append(
            f"{LOCK_FILE} names the bytes that are wanted. To accept others, run lock.yml with llama_update_lock."
        )
    if keeps_old_keys:
        lines.append(OLD_KEYS)
    return "\n".join(lines)


def undo_advice(plans: Mapping[str, NodePlan], progress: Mapping[str, Progress], inventories: Sequence[str]) -> str:
    """How to undo what a rollout has done before it stopped, and no more."""
    switched = {node: plan for node, plan in plans.items() if progress[node].switched and "previous" not in plan.work}
    replaced = [
        f"{node}/{name}"
        for node, plan in switched.items()
        if not _is_first_install(plan)
        for name in progress[node].replaced
    ]
    rekeyed = [node for node, plan in switched.items() if any(map(_changes_keys, plan.instances.values()))]
    lines = []
    if replaced:
        command = ["ansible-playbook", "llamafleet.llamacpp.rollback", *(f"--inventory={each}" for each in inventories)]
        # A node that was lost finishes its switch by itself. Without llama_undo, the nodes say what this run did.
        if not any(progress[node].uncertain for node in plans):
            command += ["-e", f"llama_undo={','.join(replaced)}"]
        lines += ["To undo the switches that succeeded:", f"  {shlex.join(command)}"]
    if rekeyed:
        lines.append(
            f"The run has changed the keys of {', '.join(rekeyed)}, which a rollback keeps. "
            "To undo that, run site.yml with the earlier inventory."
        )
    return "\n".join(lines)


def _is_first_install(plan: NodePlan) -> bool:
    """A rollback leaves that as it is."""
    request = plan.work.get("switch", {})
    return "run" in request and request["run"]["is_first_install"]


def _changes_keys(instance: InstancePlan) -> bool:
    return bool(instance.running and instance.wanted and instance.running.key_tags != instance.wanted.key_tags)
