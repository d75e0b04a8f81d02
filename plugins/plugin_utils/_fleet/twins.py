"""A node that is too full to compile may stop its servers for that, while a gateway sends their clients elsewhere."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from .._plan.endpoints import running_instances
from .._plan.result import Endpoint, Node
from .._sharing.compiling import plan_compile
from .._sharing.rounds import Want, subject_of


def with_twins(nodes: Mapping[str, Node], wants: Mapping[str, Sequence[Want]]) -> dict[str, Node]:
    """Marks the nodes that may stop. All of them can do so at once, and at most one is marked for an engine."""
    short = [name for name in nodes if any(want["refusal"] or "pause" in want["request"] for want in wants[name])]
    if not short:
        return dict(nodes)
    serving = {name: _serving(node) for name, node in nodes.items()}
    by_model = defaultdict(list)
    for name, endpoints in serving.items():
        for endpoint in endpoints:
            by_model[endpoint.alias].append((name, endpoint))

    def stays_up(name: str, compiled: set[str]) -> bool:
        """llama_allow_downtime may stop a node for a compile of its own, at the same time."""
        return name not in marked and all(subject_of(x) in compiled for x in wants[name] if "pause" in x["request"])

    def twin_of(name: str, own: Endpoint, compiled: set[str]) -> str | None:
        others = ((node, x) for node, x in by_model[own.alias] if node != name and stays_up(node, compiled))
        return next(
            (node for node, x in others if own.gated and x.gated and set(x.key_tags) >= set(own.key_tags)), None
        )

    marked: dict[str, Node] = {}
    needed: set[str | None] = set()
    provided = {name for node in nodes.values() for name, whole in node.state["engines"].items() if whole}
    provided.update(subject_of(want) for name in nodes.keys() - set(short) for want in wants[name])
    for name in short:
        subjects, node = {subject_of(want) or name for want in wants[name]}, nodes[name]
        if name in needed or subjects <= provided:
            continue
        twins = {twin_of(name, own, provided | subjects) for own in serving[name]}
        settings = replace(node.settings, has_twin=True)
        if None not in twins and plan_compile(settings, node.state).pause:
            marked[name] = replace(node, settings=settings)
            needed |= twins
            provided |= subjects
    return {**nodes, **marked}


def _serving(node: Node) -> list[Endpoint]:
    return [x for each in running_instances(node).values() if each.running and each.serves for x in each.running.each()]
