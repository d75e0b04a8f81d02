"""Which nodes serve, and which are workers of another."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from ...module_utils._base import layout
from .._plan.hosts import Node
from .._settings.typed import Mistake, ServerSettings

# A worker takes these from its settings. It may inherit a model, and needs no key.
_OF_A_WORKER = re.compile(r"llama_(?!model|mmproj|profile|api_key|tls_|args|ctx_size|workers)")


class Duty(NamedTuple):
    node: Node  # without the instance that a worker merely inherits
    is_asked_to_lend: bool
    worker: ServerSettings | None = None  # the settings for its worker, if a head of this run asks for one
    head: str = ""


class _Head(NamedTuple):
    node: str
    server: ServerSettings


def duties_of(nodes: Mapping[str, Node], asked_from_outside: Collection[str]) -> dict[str, Duty]:
    """`asked_from_outside` are the workers of heads that were not read."""
    heads = defaultdict(list)
    for name, node in nodes.items():
        for server in node.settings.instances:
            for worker in server.workers:
                heads[worker].append(_Head(name, server))
    duties = {}
    for name, node in nodes.items():
        is_asked = name in heads or name in asked_from_outside
        if is_asked and node.settings.instances:
            duties[name] = _duty_of_worker(node, heads[name], name in asked_from_outside)
        else:
            duties[name] = Duty(node, is_asked)
    return duties


def as_worker(settings: ServerSettings) -> ServerSettings:
    """Under the name by which a worker's jobs find their secrets, and without those of a server."""
    return replace(
        settings,
        name=layout.WORKER_PREFIX,
        model=None,
        models=[],
        assets=[],
        api_key=[],
        node_keys=None,
        tls_cert="",
        tls_key="",
    )


def freed_by_settings(node: Node, nodes: Mapping[str, Node]) -> list[str]:
    """On a node that no head asks for, the workers whose memory is free once their heads have switched."""
    freed = []
    for name, worker in node.state["workers"].items():
        head = worker["spec"]["head"] if worker["spec"] else None
        if head and head["node"] in nodes:
            head_node = nodes[head["node"]]
            ends = head_node.settings.remove_instances or head["instance"] not in head_node.unlisted
        else:
            ends = node.settings.remove_instances
        if ends:
            freed.append(name)
    return freed


def _duty_of_worker(node: Node, heads: Sequence[_Head], has_unread_head: bool) -> Duty:
    first = node.settings.instances[0]
    serves = node.settings.names_instances
    mistakes = [mistake for mistake in node.mistakes if serves or _OF_A_WORKER.match(mistake.setting)]
    if heads:
        mistakes += [Mistake("llama_workers", problem) for problem in _problems(node, heads, has_unread_head)]
    servers = [replace(server, workers=[]) for server in node.settings.instances] if serves else []
    instances = {name: found for name, found in node.state["instances"].items() if serves or found["release"]}
    settings = replace(node.settings, instances=servers)
    lending = replace(node, settings=settings, state={**node.state, "instances": instances}, mistakes=mistakes)
    if not heads:
        return Duty(lending, True)
    version = first.version if first.names_version else heads[0].server.version
    return Duty(lending, True, replace(first, version=version, state="serving", workers=[]), heads[0].node)


def _problems(node: Node, heads: Sequence[_Head], has_unread_head: bool) -> Iterator[str]:
    first, head = node.settings.instances[0], heads[0]
    named = [f"{head.node}/{head.server.name}" for head in heads]
    if has_unread_head:
        named.append("a node outside this run")
    if len(named) > 1:
        yield (
            f"This node is in the llama_workers of {' and '.join(named)}, and can lend to only one. "
            "Set llama_workers on one head."
        )
    elif any(server.workers for server in node.settings.instances):
        yield f"This node is a worker of {head.node}, and has llama_workers too. Set llama_workers only on the head."
    if not node.settings.names_instances and first.state != "serving" and head.server.state == "serving":
        yield f"This node is a worker of {head.node}, which cannot serve without it. Set llama_state on the head."
    if first.runtime != "native":
        yield f"This node is a worker of {head.node}, and a worker cannot run in Docker. Set llama_runtime=native."
