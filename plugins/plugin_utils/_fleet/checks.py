"""Mistakes that show only when the nodes are seen together."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping

from .._plan.result import Endpoint, InstancePlan, NodePlan


def _servers(nodes: Mapping[str, NodePlan]) -> list[tuple[str, str, InstancePlan, Endpoint]]:
    """Each model of each instance, with its endpoint once the plan has been carried out."""
    return [
        (node, name, instance, model)
        for node, plan in nodes.items()
        for name, instance in plan.instances.items()
        if (endpoint := (None if plan.problems else instance.wanted) or instance.running) and not instance.leaving
        for model in endpoint.each()
    ]


def require_one_kind_for_each_name(nodes: Mapping[str, NodePlan]) -> None:
    """A gateway pools the servers of a name, and a chat server refuses the requests that are meant for embeddings."""
    servers = _servers(nodes)
    kinds: dict[str, dict[str, str]] = defaultdict(dict)
    for node, name, _instance, endpoint in servers:
        kinds[endpoint.alias].setdefault(endpoint.kind, f"{node}/{name}")
    for node, name, instance, endpoint in servers:
        others = [(kind, where) for kind, where in kinds[endpoint.alias].items() if kind != endpoint.kind]
        if others:
            old = instance.running
            is_new = (
                not old
                or not old.gated
                or all((x.alias, x.kind) != (endpoint.alias, endpoint.kind) for x in old.each())
            )
            (nodes[node].problems if endpoint.gated and is_new else nodes[node].warnings).append(
                f"The instance {name} serves {endpoint.kind} requests and {others[0][1]} serves {others[0][0]} "
                f"requests, but both are named {endpoint.alias}. Give one of them another llama_alias."
            )


def require_one_model_for_each_name(nodes: Mapping[str, NodePlan]) -> None:
    servers, owners = _servers(nodes), defaultdict(set)
    for *_where, endpoint in servers:
        for name in (endpoint.alias, *endpoint.other_names):
            owners[name].add(endpoint.alias)
    for node, _name, instance, endpoint in servers:
        old = instance.running
        for name in (x for x in (endpoint.alias, *endpoint.other_names) if len(owners[x]) > 1 and endpoint.gated):
            is_new = not old or not old.gated or all(name not in (x.alias, *x.other_names) for x in old.each())
            (nodes[node].problems if is_new else nodes[node].warnings).append(
                f"The name {name} stands for the models {' and '.join(sorted(owners[name]))}, so the gateway cannot "
                "tell which a client wants. Keep it in the llama_alias of one of them."
            )


def tell_of_last_servers(
    nodes: Mapping[str, NodePlan], restarting: Mapping[str, list[str]], served_elsewhere: Collection[str], partly: bool
) -> None:
    """Say where llama_state or llama_restart leaves a model with no server. `partly`: other nodes may have it."""
    copies = Counter(x for plan in nodes.values() for x in (plan.serving if plan.problems else plan.will_serve))
    for node, plan in nodes.items():
        running = [(x, y, model) for x, y in plan.instances.items() if y.running for model in y.running.aliases]
        for name, instance, model in [] if plan.problems else running:
            if not instance.running or not instance.serves or model in served_elsewhere:
                continue
            is_taken_away = instance.next_state == "stopped" or (instance.next_state and instance.running.gated)
            is_gone = is_taken_away and not copies[model]
            if not is_gone and not (name in restarting.get(node, ()) and copies[model] == 1):
                continue
            if partly:
                plan.steps.append(
                    f"rely on the nodes outside this run to serve {model}{'' if is_gone else ' meanwhile'}"
                )
            elif is_gone:
                plan.steps.append(f"take away the last server of {model}. Its clients will get no answer")
            else:
                plan.steps.append(f"restart the only server of {model}. Its clients will get no answer meanwhile")


def keep_last_copies(
    nodes: Mapping[str, NodePlan], listed: Mapping[str, Collection[str]], served_elsewhere: Collection[str]
) -> bool:
    """Refuse to take a model from its last node, if it is to move to one that does not change. Return whether any was.

    `listed` has the models that the inventory gives each node.
    """
    refused = False
    while True:  # a node that is refused gains no model either
        served = {x for plan in nodes.values() for x in (plan.serving if plan.problems else plan.will_serve)}
        stuck = [name for name in listed if name not in nodes or nodes[name].problems]
        awaited = {model: name for name in stuck for model in listed[name] if model not in served}
        losses = [
            (plan, model)
            for plan in nodes.values()
            for model in ([] if plan.problems else plan.serving)
            if model in awaited and model not in served_elsewhere
        ]
        for plan, model in losses:
            why = "is refused. Fix that node first" if awaited[model] in nodes else "this run has not read. Include it"
            plan.problems.append(f"This is the last node of {model}. That is to move to {awaited[model]}, which {why}.")
        if not losses:
            return refused
        refused = True
