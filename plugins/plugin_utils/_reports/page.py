"""The HTML page of each report: one file, with no script. The template escapes all that it is given."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import datetime

import jinja2

from ...module_utils._base.sizes import human_size
from ...module_utils._contracts.calibration import KINDS
from .._settings.role_data import COLLECTION
from . import status_text
from .bench import Entry, figures
from .calibration import Result
from .status import UNHEALTHY, HostStatus, InstanceStatus
from .status_text import grouped, label

TEMPLATE = COLLECTION / "playbooks/templates/report.html.j2"

_TONES = {
    **dict.fromkeys(
        ("answering", "busy", "asleep", "unloaded", "lending", "routing", "ok", "drained", "stopped"), "good"
    ),
    **dict.fromkeys((*UNHEALTHY, "slow"), "error"),
    "disturbed": "drift",
}
_BENCH_CHARTS = {
    "generated_tokens_per_second": ("Generation", "Tokens per second. Longer is better."),
    "prompt_tokens_per_second": ("Prompt processing", "Tokens per second. Longer is better."),
    "first_token_ms": ("First token", "Milliseconds. Shorter is better."),
    "edit": ("Code edit", "Tokens per second, where the answer copies most of a file."),
    "prose": ("Prose", "Tokens per second."),
    "busy": ("All slots busy", "Tokens per second, in total."),
}


def status_page(nodes: Sequence[HostStatus], time: datetime, left_out: Sequence[str] = ()) -> str:
    nodes = sorted(nodes, key=lambda node: (node["healthy"], not (node["drift"] or node["refusals"])))
    instances = [(node, each) for node in nodes for each in status_text.by_model(node)]
    speeds = [(label(node, each), each, each["tokens_per_second"]) for node, each in instances]
    return _render(
        title="Fleet status",
        time=time,
        verdict=status_text.verdict(nodes) + (f". {status_text.part_of_the_fleet(left_out)}" if left_out else ""),
        well=all(node["healthy"] for node in nodes),
        states=Counter(each["state"] for _node, each in instances),
        findings=status_text.findings_of(nodes),
        instances=[{**each, "label": label(node, each), "node": node} for node, each in instances],
        commands=status_text.commands_of(nodes),
        budgets=[_budget(node) for node in nodes if status_text.memory_budget(node)],
        charts=[_chart("Speed", "Tokens per second in one short probe. bench.yml measures more precisely.", speeds)],
    )


def bench_page(entries: Sequence[Entry], time: datetime) -> str:
    measured = [entry for entry in entries if entry["measurement"]]
    slow = sum(entry["state"] == "slow" for entry in entries)
    failed = [entry for entry in entries if _TONES.get(entry["state"]) == "error"]
    return _render(
        title="Fleet benchmark",
        time=time,
        verdict=f"{len(measured)} of {len(entries)} measured, {slow or 'none'} slower than an identical server",
        well=bool(measured) and not failed,
        states=Counter(entry["state"] for entry in entries),
        findings=grouped(
            ("error" if entry in failed else "warning", entry["name"], entry["note"])
            for entry in entries
            if entry["note"]
        ),
        instances=[],
        commands=[],
        budgets=[],
        charts=[
            _chart(*words, ((entry["name"], entry, figures(entry["measurement"] or {}).get(key)) for entry in measured))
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
                {"name": side, "state": "ok" if side == "after" else "before", "value": 100 * speeds[kind] / before}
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
    return _render(
        title="Calibration",
        time=time,
        verdict=f"{faster} of {len(results)} can be made faster",
        well=True,
        states=Counter(),
        findings=[],
        instances=[],
        commands=grouped(("server", x.node, "\n".join(x.finding["tried"])) for x in results if x.finding["tried"]),
        budgets=[],
        charts=list(map(chart, results)),
    )


def _budget(node: HostStatus) -> dict[str, object]:
    """The bar's full length is the node's room, unless that is exceeded."""
    parts, used = status_text.memory_budget(node), status_text.memory_used(node)
    total = sum(parts.values())
    scale = max(node["room"] or 0, total, used)
    return {"name": node["name"], "parts": parts, "total": total, "used": used, "room": node["room"], "scale": scale}


def _chart(
    title: str, caption: str, values: Iterable[tuple[str, Entry | InstanceStatus, float | None]]
) -> dict[str, object]:
    """Instances of one model lie together, as only those can be compared."""
    models: dict[str, list[dict[str, object]]] = {}
    bars = [(name, entry, value) for name, entry, value in values if value]
    for name, entry, value in sorted(bars, key=lambda bar: -bar[2]):
        models.setdefault(entry["model"] or "", []).append({"name": name, "state": entry["state"], "value": value})
    return {"title": title, "caption": caption, "models": models, "scale": max((each[2] for each in bars), default=0)}


def _render(**content: object) -> str:
    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: "" if value is None else value,
    )
    environment.filters.update(
        size=human_size,
        share=lambda part, whole: f"{100 * part / whole:.2f}%",
        tone=lambda state: _TONES.get(state, "warning"),
    )
    return environment.from_string(TEMPLATE.read_text(encoding="utf-8")).render(content)
