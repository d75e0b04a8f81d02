"""Compare each instance with its twins, and lay out the result."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping
from typing import Any

from .deploy import table

FORMAT = 1
SLOW_BY = 0.15
WIDTH = 80
MODEL_WIDTH = 12  # at least, however long the nodes' names are
HEADINGS = ("NODE", "STATE", "MODEL", "PROMPT/S", "TOKENS/S", "FIRST MS")
SPEEDS = {"prompt_tokens_per_second": "reads prompts", "generated_tokens_per_second": "generates"}

Entry = dict[str, Any]  # one instance, or one node that has none to show


def entries_of(results: Mapping[str, Mapping[str, Any]]) -> list[Entry]:
    """`results` holds what each node's task registered."""
    entries = [entry for node, result in results.items() for entry in _entries_of_node(node, result)]
    measured = [entry for entry in entries if entry["measurement"]]
    for entry in measured:
        twins = [other for other in measured if other is not entry and _identity(other) == _identity(entry)]
        entry["twins"] = [twin["name"] for twin in twins]
        if entry["measurement"]["disturbed"]:
            entry.update(state="disturbed", note="Other clients used it meanwhile, which spoils its figures.")
        elif lags := [lag for speed in SPEEDS if (lag := _lag(entry, twins, speed))]:
            entry.update(state="slow", note=f"It {' and '.join(lags)}. Check its power mode, cooling and other load.")
    return entries


def _entries_of_node(node: str, result: Mapping[str, Any]) -> list[Entry]:
    if "answer" not in result:
        state = "unreachable" if result.get("unreachable") else "failed"
        return [_entry(node, None, state, {"problem": " ".join(str(result.get("msg", "")).split())})]
    if not result["answer"]:
        return [_entry(node, None, "skipped", {"problem": "It has no instance. Run site.yml."})]
    return [
        _entry(node, instance, "ok" if "measurement" in found else "skipped", found)
        for instance, found in result["answer"].items()
    ]


def _entry(node: str, instance: str | None, state: str, found: Mapping[str, Any]) -> Entry:
    return {
        "name": node if instance in (None, "default") else f"{node}/{instance}",
        "node": node,
        "instance": instance,
        "state": state,
        "note": found.get("problem"),
        "model": found.get("model"),
        "twins": [],
        "setup": found.get("setup"),
        "measurement": found.get("measurement"),
    }


def _identity(entry: Entry) -> list[Any]:
    return [entry["setup"], *(entry["measurement"][key] for key in ("build", "prompt_tokens", "generated_tokens"))]


def _lag(entry: Entry, twins: list[Entry], speed: str) -> str | None:
    """The fastest twin is the yardstick, as two have no majority. Noise slows some repeats, but a fault slows all."""
    if not twins:
        return None
    fastest = max(twins, key=lambda twin: _median(twin, speed))
    if max(sample[speed] for sample in entry["measurement"]["samples"]) >= (1 - SLOW_BY) * _median(fastest, speed):
        return None
    return f"{SPEEDS[speed]} {1 - _median(entry, speed) / _median(fastest, speed):.0%} slower than {fastest['name']}"


def _median(entry: Entry, key: str) -> float:
    return float(entry["measurement"]["median"][key])


def render(entries: list[Entry]) -> str:
    """The table, and under it the notes, which are too long for a column."""
    rows = [HEADINGS, *map(_row, entries)]
    others = max(len(line) for line in table([(*row[:2], "", *row[3:]) for row in rows]).splitlines())
    room = max(MODEL_WIDTH, WIDTH - others)
    rows = [(*row[:2], row[2] if len(row[2]) <= room else f"{row[2][: room - 3]}...", *row[3:]) for row in rows]
    notes = [
        textwrap.fill(f"{entry['name']}: {entry['note']}", WIDTH, subsequent_indent="  ", break_on_hyphens=False)
        for entry in entries
        if entry["note"]
    ]
    return "\n".join([table(rows), *([""] if notes else []), *notes])


def _row(entry: Entry) -> tuple[str, ...]:
    state = entry["state"].upper() if entry["state"] in ("slow", "failed", "unreachable") else entry["state"]
    figures = [f"{_median(entry, key):.1f}" if entry["measurement"] else "" for key in (*SPEEDS, "first_token_ms")]
    return (entry["name"], state, entry["model"] or "", *figures)
