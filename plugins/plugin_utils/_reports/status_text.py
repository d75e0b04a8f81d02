"""The fleet's status in words: what the terminal and the page both show."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ...module_utils._base.sizes import human_size
from .deploy import table
from .status import UNHEALTHY, Node

WIDTH = 100
LEVELS = ("error", "refusal", "drift", "warning")  # the gravest first
INSTANCE_HEADINGS = ("NODE", "STATE", "MODEL", "ENGINE", "DEVICE", "CONTEXT", "TOKENS/S", "RESTARTS")
NODE_HEADINGS = ("NODE", "IN USE", "BUDGET", "ROOM", "DISK FREE", "TEMP", "POWER", "DRIFT")


class Finding(NamedTuple):
    level: str
    names: list[str]
    text: str


def grouped(found: Iterable[tuple[str, str, str]]) -> list[Finding]:
    """(level, name, text) in, the gravest first out. What many nodes have in common is said once."""
    names: dict[tuple[str, str], list[str]] = {}
    for level, name, text in found:
        names.setdefault((level, text), []).append(name)
    findings = [Finding(level, each, text) for (level, text), each in names.items()]
    return sorted(findings, key=lambda finding: LEVELS.index(finding.level))


def findings_of(nodes: Sequence[Node]) -> list[Finding]:
    return grouped(found for node in nodes for found in _findings_of_node(node))


def label(node: Node, instance: Mapping[str, Any]) -> str:
    return str(node["name"]) if instance["name"] in (None, "default") else f"{node['name']}/{instance['name']}"


def verdict(nodes: Sequence[Node]) -> str:
    unhealthy = sum(not node["healthy"] for node in nodes)
    if len(nodes) == 1:
        return f"The node is {'not ' if unhealthy else ''}healthy"
    if not unhealthy:
        return f"All {len(nodes)} nodes are healthy"
    return f"{unhealthy} of {len(nodes)} nodes {'is' if unhealthy == 1 else 'are'} not healthy"


def memory_used(node: Node) -> int:
    return sum(each["memory_used"] or 0 for each in node["instances"])


def memory_budget(node: Node) -> dict[str, int]:
    budgets = [each["memory_budget"] for each in node["instances"] if each["memory_budget"]]
    return {part: sum(budget[part] for budget in budgets) for part in (budgets[0] if budgets else ())}


def instance_row(node: Node, instance: Mapping[str, Any]) -> list[str]:
    state = instance["state"].upper() if instance["state"] in UNHEALTHY else instance["state"]
    speed = instance["tokens_per_second"] and f"{instance['tokens_per_second']:.1f}"
    engine = instance["build"] or (instance["engine"] or "").rpartition("llama.cpp ")[2]
    cells = [instance["model"], engine, instance["device"], instance["context"], speed]
    return [label(node, instance), state, *("" if x is None else str(x) for x in (*cells, instance["restarts"]))]


def node_row(node: Node) -> list[str]:
    sizes = (memory_used(node), sum(memory_budget(node).values()), node["room"])
    return [
        node["name"],
        *(human_size(size) if size else "" for size in sizes),
        human_size(node["disk_free"]),
        f"{node['temperature']:.0f} C" if node["temperature"] else "",
        node["power_mode"] or "",
        "refused" if node["refusals"] else "yes" if node["drift"] else "no",
    ]


def render(nodes: Sequence[Node]) -> str:
    instances = [instance_row(node, instance) for node in nodes for instance in node["instances"]]
    gauges = [node_row(node) for node in nodes if node["room"] is not None]
    tables = [_fitted([INSTANCE_HEADINGS, *instances]), *([_fitted([NODE_HEADINGS, *gauges])] if gauges else [])]
    return "\n\n".join([*tables, *map(_paragraph, findings_of(nodes)), f"{verdict(nodes)}."])


def _findings_of_node(node: Node) -> Iterator[tuple[str, str, str]]:
    yield from (("error", label(node, each), each["problem"]) for each in node["instances"] if each["problem"])
    yield from (("refusal", node["name"], f"site.yml would refuse: {each}") for each in node["refusals"])
    if node["drift"]:
        yield "drift", node["name"], "\n- ".join(["site.yml would", *node["drift"]])
    yield from (("warning", node["name"], each) for each in dict.fromkeys(node["warnings"]))


def _fitted(rows: Sequence[Sequence[str]]) -> str:
    """The widest columns give way, and the names last. Text is cut in the middle, as names differ at either end."""
    widths = [min(max(map(len, column)), WIDTH) for column in zip(*rows)]
    while sum(widths) + 2 * (len(widths) - 1) > WIDTH:
        claims = [widths[0] // 2, *widths[1:]]
        widths[claims.index(max(claims))] -= 1
    return table([[_cut(cell, width) for cell, width in zip(row, widths)] for row in rows])


def _cut(text: str, width: int) -> str:
    return text if len(text) <= width else f"{text[: width // 2]}~{text[len(text) - (width - 1) // 2 :]}"


def _paragraph(finding: Finding) -> str:
    heading = f"{finding.level.upper()} {', '.join(finding.names)}"
    lines = [heading, *(f"  {line}" for line in finding.text.splitlines())]
    return "\n".join(textwrap.fill(line, WIDTH, subsequent_indent="    ", break_on_hyphens=False) for line in lines)
