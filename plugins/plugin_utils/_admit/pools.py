"""Two different models must not share a name by default, or the gateway's answers would alternate between them.

What the inventory asks for is compared, and not what runs: during a rollout, two models do share a name.
"""

from __future__ import annotations

import ipaddress
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from ...module_utils._contracts.keys import key_tag
from ...module_utils._contracts.model import SIDE_FLAGS, Pin, Source, describe
from ...module_utils._contracts.spec import Model, models_of
from ...module_utils._gguf.names import stem_of, without_quant
from .._plan.endpoints import key_tags_of
from .._plan.hosts import Node
from .._resolve.fleet import Fleet
from .._resolve.wishes import ResolvedNode
from .._settings.assets import Asset
from .._settings.server_flags import Flags
from .._settings.typed import ServerSettings
from .._sharing import pins

# These side files change the weights.
_ADAPTER_ROLES = ("lora", "control-vector")
_ADAPTER_FLAGS = [flag for flag, role in SIDE_FLAGS.items() if role in _ADAPTER_ROLES]


class _File(NamedTuple):
    """Each field but the label is None where it is not known."""

    label: str
    source: Source | None
    sha256: str | None
    size: int | None = None


class _Member(NamedTuple):
    """One model of a server that a gateway routes to."""

    node: str
    instance: str
    alias: str
    key_tags: list[str]
    files: list[_File]  # the model, and then its adapters
    adapter_flags: Flags  # they hold the scales
    is_new: bool = False  # this run would add it to its pool
    is_in_doubt: bool = False  # its files or its settings are not known, so it is no cause for a warning


def mixed_pools(nodes: list[ResolvedNode], fleet: Fleet) -> Iterator[tuple[str, str, bool]]:
    """Each node that would have a part in one, the message, and whether this run would bring that about."""
    wished = [member for node in nodes for member in _wished(node)]
    pools: dict[str, dict[str, _Member]] = defaultdict(dict)
    for member in [*wished, *_unlisted(nodes), *_unread(fleet)]:
        # A large fleet has few different ones.
        pools[member.alias].setdefault(repr(member._replace(node="", instance="")), member)
    for member in wished:
        rivals = [other for other in pools[member.alias].values() if _are_mixed(member, other)]
        if not member.is_new:
            rivals = [other for other in rivals if not other.is_new and not other.is_in_doubt]
        if rivals:
            yield member.node, _message(member, rivals[0]), member.is_new


def may_join_a_pool(node: Node) -> bool:
    """Before the plan: whether the settings of the nodes outside the run matter."""
    for server in node.settings.instances:
        if node.settings.gated and _by_default_name(server, node.settings.is_gateway):
            found = node.state["instances"][server.name]
            release = found["release"]
            if not release or not release["spec"]["gated"] or found["state"] != "serving":
                return True
            running = {pin["name"] for pin in (release["pin"], *release["side_pins"])}
            if running != set(map(pins.name_of, server.assets)):
                return True
    return False


def _by_default_name(server: ServerSettings, is_on_a_gateway: bool) -> list[ServerSettings]:
    """Its models that a gateway routes to under a name which the user has not chosen."""
    if server.state != "serving" or (ipaddress.ip_address(server.host).is_loopback and not is_on_a_gateway):
        return []
    return [model for model in server.served if model.assets and not model.names_alias]


def _wished(resolved: ResolvedNode) -> Iterator[_Member]:
    node = resolved.node
    if not node.settings.gated or "service" not in node.scope.roles:
        return
    for server in resolved.servers:
        routed = [_running(resolved, server.settings.name, model) for model in _routed(node, server.settings.name)]
        for model in _by_default_name(server.settings, node.settings.is_gateway):
            if all(asset.key in server.pins for asset in model.assets):
                member = _listed(resolved.name, model, server.pins)
                yield member._replace(is_new=_content(member) not in map(_content, routed))


def _unlisted(nodes: list[ResolvedNode]) -> Iterator[_Member]:
    for resolved in nodes:
        if not resolved.node.settings.remove_instances:
            for instance in resolved.node.unlisted:
                yield from (_running(resolved, instance, model) for model in _routed(resolved.node, instance))


def _unread(fleet: Fleet) -> Iterator[_Member]:
    gateways = {*fleet.gateways, *fleet.lost_gateways, *fleet.skipped_gateways, *fleet.later_gateways}
    workers = {name for own in fleet.unread_settings.values() for server in own.instances for name in server.workers}
    workers.update(name for node in fleet.nodes.values() for own in node.settings.instances for name in own.workers)
    for name, settings in fleet.unread_settings.items():
        if settings.names_instances or name not in workers:
            for server in settings.instances:
                for model in _by_default_name(server, name in gateways):
                    yield _listed(name, model, {})._replace(is_in_doubt=True)


def _routed(node: Node, instance: str) -> list[Model]:
    release = node.releases_in_use.get(instance)
    if not release or not release["spec"]["gated"] or node.state["instances"][instance]["state"] != "serving":
        return []
    return models_of(release["spec"])


def _running(resolved: ResolvedNode, instance: str, model: Model) -> _Member:
    first_of_role = {file["role"]: file for file in reversed(model["files"])}
    roles = sorted(filter(_holds_weights, first_of_role), key=_model_first)
    files = [_File(first_of_role[role]["name"], None, first_of_role[role]["sha256"]) for role in roles]
    key_tags = resolved.node.releases_in_use[instance]["key_tags"]
    if key_tag(resolved.node.state["server_key"]) in key_tags:  # the gateway lets in the keys of the inventory
        listed = [server for server in resolved.node.settings.instances if server.name == instance]
        key_tags = [tag for server in listed for tag in key_tags_of(server)]
    adapter_flags = _adapter_flags(dict(model["flags"]))
    return _Member(resolved.name, instance, model["alias"], key_tags, files, adapter_flags, is_in_doubt=True)


def _listed(node: str, model: ServerSettings, known: Mapping[str, Pin]) -> _Member:
    assets = [asset for asset in model.assets if _holds_weights(asset.role)]
    assets.sort(key=lambda asset: _model_first(asset.role))
    files = [_file_of(asset, known.get(asset.key)) for asset in assets]
    return _Member(node, model.name, model.alias, key_tags_of(model), files, _adapter_flags(model.args))


def _holds_weights(role: str) -> bool:
    return role == "model" or role.startswith(_ADAPTER_ROLES)


def _model_first(role: str) -> tuple[bool, str]:
    return role != "model", role


def _adapter_flags(flags: Flags) -> Flags:
    return {flag: flags[flag] for flag in _ADAPTER_FLAGS if flag in flags}


def _file_of(asset: Asset, pin: Pin | None) -> _File:
    source = asset.access["model"]
    if pin is None:
        return _File(describe(source), source, asset.sha256 or None)
    first = pin["resolution"]["files"][0]
    return _File(
        describe(source), source, first["sha256"], None if "conversion" in pin["resolution"] else first["size"]
    )


def _content(member: _Member) -> object:
    return member.alias, [file.sha256 for file in member.files], member.adapter_flags


def _are_mixed(one: _Member, other: _Member) -> bool:
    if one.key_tags and other.key_tags and set(one.key_tags).isdisjoint(other.key_tags):
        return False  # no client reaches both
    return one.adapter_flags != other.adapter_flags or not all(map(_is_one_model, one.files, other.files))


def _is_one_model(one: _File, other: _File) -> bool:
    """The same bytes, or quants or revisions of what one place publishes."""
    if one.sha256 and one.sha256 == other.sha256:
        return True
    if one.source is None or other.source is None:
        return False
    if one.source["kind"] == "hub" and other.source["kind"] == "hub":
        named = {_without_quants(file) for file in (one.source["file"], other.source["file"]) if file}
        return one.source["repo"].lower() == other.source["repo"].lower() and len(named) < 2
    if one.source == other.source and one.source["kind"] == "url":
        return True
    places = [describe(one.source), describe(other.source)]
    if places[0] != places[1]:
        return _without_quants(places[0]) == _without_quants(places[1])
    # Each node has its own file at a path, and a query may choose among the files of a URL.
    return not (one.sha256 and other.sha256) and (one.size == other.size or None in (one.size, other.size))


def _without_quants(path: str) -> tuple[str, ...]:
    return tuple(without_quant(stem_of(part)).lower() for part in path.split("/"))


def _message(member: _Member, rival: _Member) -> str:
    own, other = (" with ".join(file.label for file in side.files) for side in (member, rival))
    if own == other:
        other = "other bytes there" if member.adapter_flags == rival.adapter_flags else "another scale"
    return (
        f"Two different models have the default name {member.alias}, so the gateway would answer with either: "
        f"{member.node}/{member.instance} has {own}, and {rival.node}/{rival.instance} has {other}. "
        f"Give one of them another llama_alias. To let them stand in for each other, "
        f"set llama_alias={member.alias} for both. If one is left from a change that reached only some nodes, "
        "put its file back and run site.yml, or run rollback.yml."
    )
