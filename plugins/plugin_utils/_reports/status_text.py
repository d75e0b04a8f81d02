"""The fleet's status in words: what the terminal and the page both show."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ...module_utils._base.sizes import human_size
from .deploy import table
from .status import GATEWAY, UNHEALTHY, HostStatus, InstanceStatus

WIDTH = 100
LEVELS = ("error", "refusal", "drift", "warning", "server")  # the most severe first
INSTANCE_HEADINGS = ("NODE", "STATE", "MODEL", "ENGINE", "DEVICE", "CONTEXT", "TOKENS/S", "RESTARTS")
NODE_HEADINGS = ("NODE", "IN USE", "BUDGET", "ROOM", "DISK FREE", "TEMP", "POWER", "DRIFT")


class Finding(NamedTuple):
    level: str
    names: list[str]
    text: str


def grouped(found: Iterable[tuple[str, str, str]]) -> list[Finding]:
    """(level, name, text) in, the most severe first out. What many nodes have in common is said once."""
    names: dict[tuple[str, str], list[str]] = {}
    for level, name, text in found:
        names.setdefault((level, text), []).append(name)
    findings = [Finding(level, each, text) for (level, text), each in names.items()]
    return sorted(findings, key=lambda finding: LEVELS.index(finding.level))


def findings_of(nodes: Sequence[HostStatus]) -> list[Finding]:
    return grouped(found for node in nodes for found in _findings_of_node(node))


def commands_of(nodes: Sequence[HostStatus]) -> list[Finding]:
    """What each server runs, and where its log is."""
    return grouped(
        (
            "server",
            label(node, each),
            (f"Command: {each['command']}\n" if each["command"] else "") + f"Log: {each['log']}",
        )
        for node in nodes
        for each in node["instances"]
        if each["log"]
    )


def by_model(node: HostStatus) -> Iterator[InstanceStatus]:
    """Its instances, and of a router each model in its place."""
    for instance in node["instances"]:
        if not instance["models"]:
            yield instance
        for model in instance["models"] or []:
            state = instance["state"] if instance["state"] == "drained" else model["state"]
            yield {**instance, **model, "state": state}


def label(node: HostStatus, instance: InstanceStatus) -> str:
    return node["name"] if instance["name"] in (None, "default") else f"{node['name']}/{instance['name']}"


def verdict(hosts: Sequence[HostStatus]) -> str:
    rows = [
        (host["name"], each["name"] == GATEWAY, bool(each["problem"])) for host in hosts for each in host["instances"]
    ]
    sentences = []
    for kind in ("node", "gateway"):
        own = [(name, unhealthy) for name, is_gateway, unhealthy in rows if is_gateway == (kind == "gateway")]
        total, unhealthy = len({name for name, _bad in own}), len({name for name, bad in own if bad})
        if total == 1:
            sentences.append(f"The {kind} is {'not ' if unhealthy else ''}healthy")
        elif unhealthy:
            sentences.append(f"{unhealthy} of {total} {kind}s {'is' if unhealthy == 1 else 'are'} not healthy")
        elif total:
            sentences.append(f"All {total} {kind}s are healthy")
    return ". ".join(sentences)


def memory_used(node: HostStatus) -> int:
    return sum(each["memory_used"] or 0 for each in node["instances"])


def memory_budget(node: HostStatus) -> dict[str, int]:
    budgets = [each["memory_budget"] for each in node["instances"] if each["memory_budget"]]
    return {part: sum(budget[part] for budget in budgets) for part in (budgets[0] if budgets else ())}


def instance_row(node: HostStatus, instance: InstanceStatus) -> list[str]:
    state = instance["state"].upper() if instance["state"] in UNHEALTHY else instance["state"]
    speed = instance["tokens_per_second"] and f"{instance['tokens_per_second']:.1f}"
    engine = instance["build"] or (instance["engine"] or "").rpartition("llama.cpp ")[2]
    cells = [instance["model"], engine, instance["device"], instance["context"], speed]
    return [label(node, instance), state, *("" if x is None else str(x) for x in (*cells, instance["restarts"]))]


def node_row(node: HostStatus) -> list[str]:
    sizes = (memory_used(node), sum(memory_budget(node).values()), node["room"])
    return [
        node["name"],
        *(human_size(size) if size else "" for size in sizes),
        human_size(node["disk_free"] or 0),
        f"{node['temperature']:.0f} C" if node["temperature"] else "",
        node["power_mode"] or "",
        "refused" if node["refusals"] else "yes" if node["drift"] else "no",
    ]


def render(nodes: Sequence[HostStatus]) -> str:
    instances = [instance_row(node, instance) for node in nodes for instance in by_model(node)]
    gauges = [node_row(node) for node in nodes if node["room"] is not None]
    tables = [_fitted([INSTANCE_HEADINGS, *instances]), *([_fitted([NODE_HEADINGS, *gauges])] if gauges else [])]
    return "\n\n".join([*tables, *map(_paragraph, [*commands_of(nodes), *findings_of(nodes)]), f"{verdict(nodes)}."])


def _findings_of_node(node: HostStatus) -> Iterator[tuple[str, str, str]]:
    yield from (("error", label(node, each), each["problem"]) for each in node["instances"] if each["problem"])
    yield from (("refusal", node["name"], f"site.yml would refuse: {each}") for each in node["refusals"])
    if node["drift"]:
        yield "drift", node["name"], "\n- ".join(["site.yml would", *node["drift"]])
    yield from (("warning", node["name"], each) for each in dict.fromkeys(node["warnings"]))


def _fitted(rows: Sequence[Sequence[str]]) -> str:
    """The widest columns shrink first, the names last. Text is cut in the middle, as names differ at either end."""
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


def part_of_the_fleet(left_out: Sequence[str]) -> str:
    more = f" and {len(left_out) - 3} more" if len(left_out) > 3 else ""
    return f"This is only a part of the fleet: it leaves out {', '.join(left_out[:3])}{more}."
