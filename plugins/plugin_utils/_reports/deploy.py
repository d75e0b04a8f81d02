"""The table that ends a run."""

from __future__ import annotations

import shlex
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ...module_utils._base.errors import OtherBytesError
from ...module_utils._contracts.lock import LOCK_FILE
from ...module_utils._contracts.probe import gpus_in_use
from .._plan.endpoints import url_of
from .._plan.outcome import NodeOutcome, Progress, ServerOutcome
from .._plan.result import NodePlan


class Row(NamedTuple):
    node: str
    state: str
    model: str = ""
    device: str = ""
    context: str = ""
    speed: str = ""
    url: str = ""


OLD_KEYS = "THE KEYS DID NOT CHANGE: the old ones still work on this node, and new ones do not."
HEADINGS = Row("NODE", "STATE", "MODEL", "DEVICE", "CONTEXT", "TOKENS/S", "URL")


def table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows)]
    return "\n".join("  ".join(cell.ljust(width) for cell, width in zip(row, widths)).rstrip() for row in rows)


_STATES = {"down": "DOWN", "failed": "FAILED", "new": "not installed"}


def rows_of(node: str, outcome: NodeOutcome) -> list[Row]:
    if outcome.failure in ("unreachable", "refused"):
        return [Row(node, outcome.failure.upper())]
    only_default = {server.instance for server in outcome.servers} == {"default"}
    rows = [_row(node if only_default else f"{node}/{x.instance}", outcome.address, x) for x in outcome.servers]
    if outcome.worker:
        head, state = outcome.worker
        rows.append(Row(node, _STATES.get(state, state), f"(for {head})"))
    return rows


def _row(label: str, address: str, server: ServerOutcome) -> Row:
    endpoint, probe, state = server.endpoint, server.probe, _STATES.get(server.state, server.state)
    url = url_of(address, endpoint.host, endpoint.port, endpoint.tls)
    if not probe or server.state == "failed":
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


def after_a_refusal(plan: NodePlan, rotating: bool) -> str:
    serving = [name for name, instance in plan.instances.items() if instance.probe]
    who = f"the instance {serving[0]} is" if len(serving) == 1 else f"the instances {', '.join(serving)} are"
    return f"Nothing was changed{f', and {who} still serving' if serving else ''}." + (
        f"\n{OLD_KEYS}" if rotating else ""
    )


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
    replaced = [f"{node}/{name}" for node in switched for name in progress[node].replaced]
    others = [
        f"{node}/{name}"
        for node, plan in switched.items()
        for name, x in plan.instances.items()
        if x.leaving or (x.wanted and (not x.running or x.running.key_tags != x.wanted.key_tags))
    ]
    lines = []
    if replaced:
        command = ["ansible-playbook", "llamafleet.llamacpp.rollback", *(f"--inventory={each}" for each in inventories)]
        lines += [
            "To undo the switches that succeeded:",
            f"  {shlex.join([*command, '-e', 'llama_undo=' + ','.join(replaced)])}",
        ]
    if others:
        lines.append(
            f"The run also added, removed or changed the keys of {', '.join(others)}. "
            "To undo that, run site.yml with the earlier inventory."
        )
    return "\n".join(lines)
