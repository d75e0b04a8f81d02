"""How the collection's playbooks differ in what they read and plan. Each names itself in _llama_playbook."""

from __future__ import annotations

from typing import NamedTuple

from .._resolve.fleet import Purpose


class Playbook(NamedTuple):
    purpose: Purpose
    follows_tags: bool = False
    reads_telemetry: bool = False
    writes_lock: bool = False  # so it need not obey it
    takes_from_bundle: bool = True
    reads_only_gateways: bool = False


PLAYBOOKS = {
    "site": Playbook("deploy", follows_tags=True),
    "rollback": Playbook("rollback"),
    "status": Playbook("inspect", reads_telemetry=True),
    "support": Playbook("inspect", reads_telemetry=True),
    "usage": Playbook("inspect", reads_only_gateways=True),
    "calibrate": Playbook("inspect"),
    "lock": Playbook("inspect", writes_lock=True, takes_from_bundle=False),
    "bundle": Playbook("inspect", takes_from_bundle=False),
}
