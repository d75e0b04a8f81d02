"""What a pasted command was taken to mean, as lines for the inventory."""

from __future__ import annotations

import json

import yaml

from .._settings.reader import Understood


def inventory_lines(understood: Understood, is_yaml: bool) -> str:
    if is_yaml or understood.where:
        lines = yaml.safe_dump(understood.settings, sort_keys=False, width=10**6, allow_unicode=True).splitlines()
    else:
        lines = [f"{name}={_for_ini(value)}" for name, value in understood.settings.items()]
    heading = f"{understood.where}llama_args was understood as follows. You can keep these lines in its place."
    return "\n    ".join([heading, *lines, *(f"# {note}" for note in understood.notes)])


def _for_ini(value: object) -> str:
    """Under [group:vars], where Ansible reads a value as Python would."""
    if isinstance(value, str) and value.isprintable() and not value.replace(".", "").isdigit():
        return value
    return json.dumps(value, ensure_ascii=False)
