"""The table that ends a run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple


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


def rows_of(node: str, plan: Mapping[str, Any], switch: Mapping[str, Any], stopped: bool) -> list[Row]:
    """`plan` and `switch` are registered results, and `stopped` says that the node dropped out of the run."""
    if plan.get("unreachable") or switch.get("unreachable"):
        return [Row(node, "UNREACHABLE")]
    if plan.get("failed"):
        return [Row(node, "REFUSED")]
    rows = []
    for name, instance in plan["instances"].items():
        probe = switch.get("probes", {}).get(name) or instance["probe"]
        pending = name in plan["pending"] and name not in switch.get("probes", {})
        if switch.get("failed") or stopped:
            state = "FAILED"
        elif pending:
            state = "pending" if probe else "pending, down"
        elif not probe:
            state = "DOWN"
        else:
            state = "asleep" if probe["asleep"] else "busy" if probe["busy"] else "answering"
        label = node if list(plan["instances"]) == ["default"] else f"{node}/{name}"
        url = url_of(plan["address"], instance)
        if not probe or state == "FAILED":
            rows.append(Row(label, state, instance["alias"], url=url))
            continue
        placed = [each["name"] for each in probe["devices"] if each["kind"] == "device" and each["model_bytes"]]
        speed = f"{probe['tokens_per_second']:.1f}" if probe["tokens_per_second"] else ""
        device = ",".join(placed or instance["devices"]) or "CPU"
        rows.append(Row(label, state, probe["model"], device, str(probe["context"]), speed, url))
    return rows


def keeps_old_keys(plan: Mapping[str, Any], switch: Mapping[str, Any]) -> bool:
    """Whether a run that was to change a node's keys ended without doing so."""
    rotating = [name for name, instance in plan.get("instances", {}).items() if instance.get("new_keys")]
    return bool(plan.get("work")) and any(name not in switch.get("probes", {}) for name in rotating)


def url_of(address: str, instance: Mapping[str, Any]) -> str:
    host = address if instance["host"] in ("0.0.0.0", "::") else instance["host"]
    return f"{'https' if instance['tls'] else 'http'}://{f'[{host}]' if ':' in host else host}:{instance['port']}/v1"


def table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows)]
    return "\n".join("  ".join(cell.ljust(width) for cell, width in zip(row, widths)).rstrip() for row in rows)
