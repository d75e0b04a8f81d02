"""Where in the inventory a host's variables are set, which Ansible forgets when it merges them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from ansible.inventory.helpers import sort_groups
from ansible.vars.plugins import get_vars_from_inventory_sources


def outranked_by(name: str, host: str, manager: Any) -> set[str]:
    """The variables that are set further from the host than `name` is. `manager` is Ansible's VariableManager."""
    layers = list(_layers(host, manager))
    if not any(name in layer for layer in layers):
        layers.append({name: None})  # a play or a role sets it
    levels = {variable: level for level, layer in enumerate([*layers, manager.extra_vars]) for variable in layer}
    return {variable for variable, level in levels.items() if level < levels[name]}


def _layers(name: str, manager: Any) -> Iterator[Mapping[str, object]]:
    """From the group `all` to the host."""
    inventory = manager._inventory
    host = inventory.get_host(name)
    for entity in [*sort_groups(host.get_groups()), host]:
        yield {**entity.vars, **get_vars_from_inventory_sources(manager._loader, inventory._sources, [entity], "task")}
