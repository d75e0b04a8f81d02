"""Mistakes that show only when the nodes are seen together."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

from .._plan.result import NodePlan


def require_one_kind_for_each_name(nodes: Mapping[str, NodePlan]) -> None:
    """A gateway pools the servers of a name, and a chat server refuses the requests that are meant for embeddings."""
    servers = [
        (node, name, instance, endpoint)
        for node, plan in nodes.items()
        for name, instance in plan.instances.items()
        if (endpoint := (None if plan.problems else instance.wanted) or instance.running) and not instance.leaving
    ]
    kinds: dict[str, dict[str, str]] = defaultdict(dict)
    for node, name, _instance, endpoint in servers:
        kinds[endpoint.alias].setdefault(endpoint.kind, f"{node}/{name}")
    for node, name, instance, endpoint in servers:
        others = [(kind, where) for kind, where in kinds[endpoint.alias].items() if kind != endpoint.kind]
        if others:
            old = instance.running
            is_new = not old or not old.gated or (old.alias, old.kind) != (endpoint.alias, endpoint.kind)
            (nodes[node].problems if endpoint.gated and is_new else nodes[node].warnings).append(
                f"The instance {name} serves {endpoint.kind} requests and {others[0][1]} serves {others[0][0]} "
                f"requests, but both are named {endpoint.alias}. Give one of them another llama_alias."
            )
