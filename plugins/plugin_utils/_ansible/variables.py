"""Ansible's variables as ordinary values."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ansible.plugins.loader import lookup_loader

from .._settings.typed import Values
from .._settings.values import is_blank

NODE_GROUPS = ("jetsons", "llama_nodes")


def plain(value: Any) -> Any:
    """Ansible's tagged, vaulted and lazy values as ordinary ones. Before 2.19, even str() keeps a text's tag."""
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, (int, float)):
        return int(value) if isinstance(value, int) else float(value)
    if isinstance(value, Mapping):
        return {plain(key): plain(each) for key, each in value.items()}
    if isinstance(value, (list, tuple, set)):
        return [plain(each) for each in value]
    return "".join(str(value))


def inventory_nodes(variables: Values, loader: object, templar: Any) -> list[str]:
    groups = variables["groups"]
    # A play's keywords see extra vars, but not the inventory's. All hosts must agree, so the first one is used.
    first = variables["hostvars"][groups["all"][0]] if groups["all"] and "hostvars" in variables else {}
    pattern = first.get("llama_hosts") or templar.template(variables.get("llama_hosts"))
    if is_blank(plain(pattern)):
        return list(dict.fromkeys(plain(host) for group in NODE_GROUPS for host in groups.get(group, [])))
    return matching_hosts(pattern, variables, loader, templar)


def matching_hosts(pattern: str, variables: Values, loader: object, templar: Any) -> list[str]:
    matcher = lookup_loader.get("ansible.builtin.inventory_hostnames", loader=loader, templar=templar)
    return list(map(plain, matcher.run([pattern], variables)))
