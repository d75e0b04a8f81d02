"""Compare each instance with its twins (same hardware, model and flags), and format the result."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypedDict

from ...module_utils._contracts.bench import BenchResult, Measurement, Setup, figures_of
from .deploy import table
from .status_text import part_of_the_fleet

FORMAT = 1
SLOW_BY = 0.15
WIDTH = 80
MODEL_WIDTH = 12  # at least, however long the nodes' names are
HEADINGS = ("NODE", "STATE", "MODEL", "PROMPT/S", "TOKENS/S", "FIRST MS")
KIND_HEADINGS = ("TOKENS/S", "CODE EDIT", "PROSE", "LONG PROMPT", "ALL SLOTS")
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
    change: dict[str, float]  # each figure as a multiple of the previous run's
    change_since: str | None  # the time of that run


class Earlier(NamedTuple):
    """What another run measured of one instance."""

    time: str
    name: str
    model: str
    figures: dict[str, float]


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
        "change": {},
        "change_since": None,
    }


def figures(measurement: Mapping[str, Any]) -> dict[str, float]:
    return {**measurement["median"], **measurement["kinds"]}


def measured_in(document: Mapping[str, Any]) -> list[Earlier]:
    """The only reader of saved runs. They are the user's files and are never rewritten, and the first have no kinds."""
    return [
        Earlier(document["time"], result["name"], result["model"], figures({"kinds": {}, **result["measurement"]}))
        for result in document["results"]
        if result["measurement"]
    ]


def note_changes(entries: list[Entry], earlier: Iterable[Earlier]) -> None:
    """`earlier` has the newest first. Each entry takes the first with its name and model."""
    waiting = {(each["name"], each["model"]): each for each in entries if each["measurement"]}
    for old in earlier:
        if (entry := waiting.pop((old.name, old.model), None)) and entry["measurement"]:
            before, now = old.figures, figures(entry["measurement"])
            entry["change"] = {key: round(now[key] / before[key], 3) for key in now if before.get(key)}
            entry["change_since"] = old.time
        if not waiting:
            return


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


def verdict(entries: Sequence[Entry]) -> str:
    """It claims a comparison only for the servers that were compared."""
    measured = [entry for entry in entries if entry["measurement"]]
    compared = [entry for entry in measured if entry["twins"] and entry["state"] != "disturbed"]
    slow = sum(entry["state"] == "slow" for entry in compared)
    count = f"{len(measured)} of {len(entries)} measured."
    if not compared:
        return f"{count} None could be compared with an identical server." if measured else count
    of_some = "" if len(compared) == len(measured) else f" of the {len(compared)} compared"
    return f"{count} {slow or 'None'}{of_some} {'are' if slow > 1 else 'is'} slower than an identical server."


def render(entries: list[Entry], left_out: Sequence[str] = ()) -> str:
    """The table, and under it the notes, which are too long for a column."""
    rows = [HEADINGS, *map(_row, entries)]
    others = max(len(line) for line in table([(*row[:2], "", *row[3:]) for row in rows]).splitlines())
    room = max(MODEL_WIDTH, WIDTH - others)
    rows = [(*row[:2], row[2] if len(row[2]) <= room else f"{row[2][: room - 3]}...", *row[3:]) for row in rows]
    lines = [*comparisons(entries), *(f"{entry['name']}: {entry['note']}" for entry in entries if entry["note"])]
    lines += filter(None, [part_of_the_fleet(left_out)])
    notes = [textwrap.fill(line, WIDTH, subsequent_indent="  ", break_on_hyphens=False) for line in lines]
    kinds = [_row_of_kinds(entry) for entry in entries if entry["measurement"]]
    tables = [table(rows), *([table([KIND_HEADINGS, *kinds])] if kinds else [])]
    return "\n\n".join([*tables, *(["\n".join(notes)] if notes else [])])


def comparisons(entries: Sequence[Entry]) -> list[str]:
    names: dict[str, list[str]] = {}
    for entry in entries:
        if since := entry["change_since"]:
            names.setdefault(since, []).append(entry["name"])
    if len(names) == 1:
        return [f"The changes are since the run of {since}." for since in names]
    return [f"{', '.join(each)}: The changes are since the run of {since}." for since, each in names.items()]


def _row_of_kinds(entry: Entry) -> tuple[str, ...]:
    """With the change since the previous run."""
    now, change = figures(entry["measurement"] or {}), entry["change"]
    cells = [
        (f"{now[key]:.1f}" if key in now else "") + (f" ({change[key] - 1:+.0%})" if key in change else "")
        for key in ("edit", "prose", "prompt_tokens_per_second", "busy")
    ]
    return (entry["name"], *cells)


def _row(entry: Entry) -> tuple[str, ...]:
    state = entry["state"].upper() if entry["state"] in ("slow", "failed", "unreachable") else entry["state"]
    figures = [f"{median_of(entry, key):.1f}" if entry["measurement"] else "" for key in (*SPEEDS, "first_token_ms")]
    return (entry["name"], state, entry["model"] or "", *figures)
