"""What support.yml takes from the controller and the inventory, and what its two actions tell each other."""

from __future__ import annotations

import contextlib
import os
import platform
from collections.abc import Sequence
from pathlib import Path
from typing import Union

import yaml
from ansible.errors import AnsibleError

from ...module_utils._contracts.support import HostDetails
from .._plan import node_files
from .._reports.private import Inventory
from .._settings.role_data import COLLECTION
from .action import FleetAction
from .scratch import Topic
from .variables import plain

DETAILS = Topic[Union[HostDetails, str]]("support")  # or why they could not be read


def inventory_of(action: FleetAction, in_run: Sequence[str]) -> Inventory:
    """A message may name any host of the inventory, also one that is outside the run."""
    hosts = plain(action.variables["groups"]["all"])
    ours = dict.fromkeys([*in_run, *action.members(), *action.gateways()])
    nodes = {host: action.listed(host) for host in action.members()}
    return Inventory(
        addresses={host: _variable(action, host, "ansible_host") for host in hosts},
        variables={host: action.given(action.templar_of(host))[0] for host in ours},
        settings={host: node.settings for host, node in nodes.items()},
        mistakes={host: node.mistakes for host, node in nodes.items()},
        gateways=action.gateways(),
        users=[os.environ.get("USER", ""), Path.home().name, *(_variable(action, x, "ansible_user") for x in ours)],
        controller=platform.node(),
        environment={name: value for name, value in os.environ.items() if name.lower().endswith("_proxy")},
    )


def _variable(action: FleetAction, host: str, name: str) -> str:
    templar = action.templar_of(host)
    with contextlib.suppress(AnsibleError):
        return str(plain(templar.template(templar.available_variables.get(name))) or "")
    return ""


def versions_of(action: FleetAction) -> dict[str, str]:
    return {
        "collection": _collection_version(),
        "agent": node_files.USUAL_AGENT.name,  # tells the commits of one version apart
        "ansible": plain(action.variables["ansible_version"]["full"]),
        "python": platform.python_version(),
        "system": platform.system(),
    }


def _collection_version() -> str:
    """An installed copy has a manifest in place of galaxy.yml."""
    manifest = COLLECTION / "MANIFEST.json"
    if manifest.exists():
        return str(yaml.safe_load(manifest.read_bytes())["collection_info"]["version"])
    return str(yaml.safe_load((COLLECTION / "galaxy.yml").read_bytes())["version"])
