"""Compare each instance with its twins (same hardware, model and flags), and format the result."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping
from typing import Any, TypedDict

from ...module_utils._contracts.bench import BenchResult, Measurement, Setup, figures_of
from .deploy import table

FORMAT = 1
SLOW_BY = 0.15
WIDTH = 80
MODEL_WIDTH = 12  # at least, however long the nodes' names are
HEADINGS = ("NODE", "STATE", "MODEL", "PROMPT/S", "TOKENS/S", "FIRST MS")
SPEEDS = {"prompt_tokens_per_second": "reads prompts", "generated_tokens_per_second": "generates"}


class Entry(TypedDict):
    """One instance, or one node that has none to show."""

    name: str
    node: str
    instance: str | None
    state: str
    note: str | None
    model: str | None
    twins: list[str]
    setup: Setup | None
    measurement: Measurement | None


def entries_of(results: Mapping[str, Mapping[str, Any]]) -> list[Entry]:
    """`results` holds what each node's task registered."""
    entries = [entry for node, result in results.items() for entry in _entries_of_node(node, result)]
    measured = [(entry, entry["measurement"]) for entry in entries if entry["measurement"]]
    for entry, measurement in measured:
        twins = [
            other
            for other, its in measured
            if other is not entry and _identity(other, its) == _identity(entry, measurement)
        ]
        entry["twins"] = [twin["name"] for twin in twins]
        if measurement["disturbed"]:
            entry["state"], entry["note"] = "disturbed", "Other clients used it meanwhile, so its speed may be too low."
        elif lags := [lag for speed in SPEEDS if (lag := _lag(measurement, twins, speed))]:
            entry["state"] = "slow"
            entry["note"] = f"It {' and '.join(lags)}. Check its power mode, cooling and other load."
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


def _entry(node: str, instance: str | None, state: str, found: BenchResult) -> Entry:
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


def _identity(entry: Entry, measurement: Measurement) -> list[object]:
    return [entry["setup"], measurement["build"], measurement["prompt_tokens"], measurement["generated_tokens"]]


def _lag(measurement: Measurement, twins: list[Entry], speed: str) -> str | None:
    """Compare with the fastest twin, as two have no majority. Noise slows some repeats, but a fault slows all."""
    if not twins:
        return None
    fastest = max(twins, key=lambda twin: median_of(twin, speed))
    if max(figures_of(sample)[speed] for sample in measurement["samples"]) >= (1 - SLOW_BY) * median_of(fastest, speed):
        return None
    lag = 1 - measurement["median"][speed] / median_of(fastest, speed)
    return f"{SPEEDS[speed]} {lag:.0%} slower than {fastest['name']}"


def median_of(entry: Entry, key: str) -> float:
    return entry["measurement"]["median"][key] if entry["measurement"] else 0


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
    figures = [f"{median_of(entry, key):.1f}" if entry["measurement"] else "" for key in (*SPEEDS, "first_token_ms")]
    return (entry["name"], state, entry["model"] or "", *figures)
