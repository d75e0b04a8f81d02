"""Mistakes in how an inventory or a command line is laid out, which no single host would show."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Sequence
from pathlib import Path

from ansible.inventory.manager import split_host_pattern

from ...module_utils._base.errors import FleetError
from .._settings.typed import Values
from . import key_file
from .scratch import Topic
from .variables import NODE_GROUPS

GROUPS = (*NODE_GROUPS, "llama_gateway")
WITHIN_LIMIT = Topic[list[str]]("within the limit")  # one value for the run: all hosts that --limit leaves in it


def is_slice(variables: Values) -> bool:
    """AWX tells a job nothing of its slice. But it runs the slices as a workflow with the name of their template."""
    template = variables.get("awx_job_template_name")
    return bool(template) and template == variables.get("awx_workflow_job_name")


def is_read_as_inventory(path: Path, sources: Iterable[str]) -> bool:
    folders = [folder for folder in map(Path, sources) if folder.is_dir()]
    inside = [path.resolve().relative_to(x.resolve()) for x in folders if path.resolve().is_relative_to(x.resolve())]
    return any(not any(part.startswith(".") for part in each.parts) for each in inside)


def misread_files(inventory_dir: Path, output_dir: Path, sources: Sequence[str]) -> list[str]:
    warnings = []
    old_key = inventory_dir / key_file.OLD_KEY_FILE
    if old_key.exists() and is_read_as_inventory(old_key.parent, sources):
        warnings.append(key_file.exposed_key_warning(inventory_dir))
    if output_dir.exists() and is_read_as_inventory(output_dir, sources):
        warnings.append(
            f"Ansible reads the files in {output_dir} as inventories. "
            "Rename that folder to .output, or set llama_output_dir to one outside the inventory's."
        )
    return warnings


def require_plain_names(hosts: Iterable[str]) -> None:
    """The plays name their hosts, and Ansible takes those names for patterns. It would skip a host that they miss."""
    for host in hosts:
        if host.startswith(("!", "&")) or split_host_pattern(host) != [host]:
            raise FleetError(
                f"The name of the host {host!r} cannot be used as a host pattern. Rename it with letters, digits, "
                "dots, - and _, and put its address in ansible_host."
            )


def near_misses(groups: Iterable[str]) -> list[str]:
    """`groups` are those with hosts that would be missed."""
    return [
        f"The group {group} means nothing to this collection. Did you mean {nearest[0]}?"
        for group in groups
        if group not in GROUPS and (nearest := difflib.get_close_matches(group.lower(), GROUPS, n=1, cutoff=0.85))
    ]
