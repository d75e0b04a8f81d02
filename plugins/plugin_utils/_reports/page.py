"""The HTML page of each report: one file, with no script. The template escapes all that it is given."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

import jinja2

from ...module_utils._base.sizes import human_size
from ...module_utils._contracts.calibration import KINDS
from .._settings.role_data import COLLECTION
from . import bench, status_text
from .bench import Entry, figures
from .calibration import Result
from .problems import label
from .status import UNHEALTHY, HostStatus, InstanceStatus, by_model
from .status_report import Report

TEMPLATE = COLLECTION / "playbooks/templates/report.html.j2"

_TONES = {
    **dict.fromkeys(
        ("answering", "busy", "asleep", "unloaded", "lending", "routing", "ok", "drained", "stopped"), "good"
    ),
    **dict.fromkeys((*UNHEALTHY, "slow"), "error"),
    **dict.fromkeys(("degraded", "old", "disturbed"), "warning"),
}
_BENCH_CHARTS = {
    "generated_tokens_per_second": ("Generation", "Tokens per second. Longer is better."),
    "prompt_tokens_per_second": ("Prompt processing", "Tokens per second. Longer is better."),
    "first_token_ms": ("First token", "Milliseconds. Shorter is better."),
    "edit": ("Code edit", "Tokens per second, where the answer copies most of a file."),
    "prose": ("Prose", "Tokens per second."),
    "busy": ("All slots busy", "Tokens per second, in total."),
}


class Notice(NamedTuple):
    """A card under the heading Problems."""

    level: str
    names: Sequence[str]
    text: str
    when: str = ""
    purpose: str = ""
    command: str = ""


class Bar(NamedTuple):
    name: str
    state: str
    value: float
    change: float | None = None  # as a multiple of the last run's value


def status_page(report: Report) -> str:
    now, levels = report.time, {finding["level"] for finding in report.findings}
    first = [host for finding in report.findings for host in finding["hosts"]]
    nodes = sorted(report.hosts, key=lambda node: first.index(node["name"]) if node["name"] in first else len(first))
    instances = [(node, label(node["name"], row["name"]), row) for node in nodes for row in by_model(node)]
    speeds = [(row["model"], Bar(name, row["state"], row["tokens_per_second"] or 0)) for _node, name, row in instances]
    return render_page(
        title="Fleet status",
        time=now,
        verdict=status_text.verdict(report),
        tone="error" if "error" in levels else "warning" if levels else "good",
        remarks=[status_text.part_of_the_fleet(report.left_out)],
        states=Counter(row["state"] for _node, _name, row in instances),
        notices=[
            Notice(
                finding["level"],
                finding["names"],
                finding["cause"],
                status_text.when(finding, now),
                finding["purpose"],
                finding["command"],
            )
            for finding in report.findings
        ],
        instances=[
            {**row, "label": name, "node": node, "restarts": status_text.restarts(row, now)}
            for node, name, row in instances
        ],
        details_title="Commands and logs",
        details=_commands(nodes),
        budgets=[_budget(node) for node in nodes if status_text.memory_budget(node)],
        charts=[_chart("Speed", "Tokens per second in one short probe. bench.yml measures more precisely.", speeds)],
    )


def bench_page(entries: Sequence[Entry], time: datetime, left_out: Sequence[str] = ()) -> str:
    measured = [entry for entry in entries if entry["measurement"]]
    names: dict[tuple[str, str], list[str]] = {}
    for entry in entries:
        if entry["note"]:
            level = "error" if _TONES.get(entry["state"]) == "error" else "warning"
            names.setdefault((level, entry["note"]), []).append(entry["name"])
    notices = sorted(
        (Notice(level, own, note) for (level, note), own in names.items()), key=lambda notice: notice.level
    )
    has_errors = not measured or any(notice.level == "error" for notice in notices)

    def bar_of(entry: Entry, key: str) -> Bar:
        value = figures(entry["measurement"] or {}).get(key, 0)
        return Bar(entry["name"], entry["state"], value, entry["change"].get(key))

    return render_page(
        title="Fleet benchmark",
        time=time,
        verdict=bench.verdict(entries),
        tone="error" if has_errors else "warning" if notices else "good",
        remarks=[status_text.part_of_the_fleet(left_out), *bench.comparisons(entries)],
        states=Counter(entry["state"] for entry in entries),
        notices=notices,
        charts=[
            _chart(*words, [(entry["model"], bar_of(entry, key)) for entry in measured])
            for key, words in _BENCH_CHARTS.items()
        ],
    )


def calibration_page(results: Sequence[Result], time: datetime) -> str:
    def chart(result: Result) -> dict[str, object]:
        """Each kind has its own scale, as a prompt is read many times faster than an answer is written."""
        found = result.finding
        sides = {"before": found["before"], **({"after": found["after"]} if found["changes"] else {})}
        bars = {
            f"{KINDS[kind]}: {before:.1f} tokens per second before": [
                Bar(side, "ok" if side == "after" else "before", 100 * speeds[kind] / before)
                for side, speeds in sides.items()
            ]
            for kind, before in found["before"].items()
        }
        scale = max((100 * speeds[x] / found["before"][x] for speeds in sides.values() for x in speeds), default=0)
        return {
            "title": result.name,
            "caption": f"{result.verdict} The bars are percentages.",
            "models": bars,
            "scale": scale,
        }

    faster = sum(bool(result.finding["changes"]) for result in results)
    return render_page(
        title="Calibration",
        time=time,
        verdict=f"{faster} of {len(results)} can be made faster.",
        tone="good",
        details_title="What was tried",
        details=[
            {"names": [result.name], "lines": [("", line) for line in result.finding["tried"]]}
            for result in results
            if result.finding["tried"]
        ],
        charts=list(map(chart, results)),
    )


def _budget(node: HostStatus) -> dict[str, object]:
    """The bar's full length is the node's room, unless that is exceeded."""
    parts, used = status_text.memory_budget(node), status_text.memory_used(node)
    total = sum(parts.values())
    scale = max(node["room"] or 0, total, used)
    return {"name": node["name"], "parts": parts, "total": total, "used": used, "room": node["room"], "scale": scale}


def _commands(nodes: Sequence[HostStatus]) -> list[Mapping[str, object]]:
    """What each server runs, where its log is, and how it has failed. Servers that are alike share an entry."""
    names: dict[tuple[tuple[str, str], ...], list[str]] = {}
    for node in nodes:
        for row in node["instances"]:
            if row["log"]:
                names.setdefault(tuple(_lines_of(row)), []).append(label(node["name"], row["name"]))
    return [{"names": own, "lines": lines} for lines, own in names.items()]


def _lines_of(row: InstanceStatus) -> Iterable[tuple[str, str]]:
    if row["command"]:
        yield "Command", row["command"]
    yield "Log", str(row["log"])
    for crash in reversed(row["crashes"] or []):
        yield f"{datetime.fromisoformat(crash['time']):%Y-%m-%d %H:%M} UTC: {crash['cause']}", crash["log"]


def _chart(title: str, caption: str, bars: Sequence[tuple[str | None, Bar]]) -> dict[str, object]:
    """Instances of one model lie together, as only those can be compared."""
    models: dict[str, list[Bar]] = {}
    for model, measured in sorted(bars, key=lambda pair: -pair[1].value):
        if measured.value:
            models.setdefault(model or "", []).append(measured)
    scale = max((measured.value for _model, measured in bars), default=0)
    return {"title": title, "caption": caption, "models": models, "scale": scale}


def render_page(template: str = TEMPLATE.name, **content: object) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATE.parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: "" if value is None else value,
    )
    environment.filters.update(
        size=human_size,
        share=lambda part, whole: f"{100 * part / whole:.2f}%",
        tone=lambda state: _TONES.get(state, "plain"),
        pieces=lambda text: re.split("`([^`]+)`", text),  # every second one is code
    )
    empty: dict[str, object] = {
        "remarks": (),
        "notices": (),
        "instances": (),
        "budgets": (),
        "details": (),
        "states": {},
    }
    return environment.get_template(template).render({**empty, **content})
