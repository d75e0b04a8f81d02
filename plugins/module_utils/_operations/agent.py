"""The program that systemd runs on a node: this folder, zipped. It runs only while a hook or a job does."""

from __future__ import annotations

import importlib
import os
import sys
from typing import Any

from .._base.errors import FleetError
from .._base.layout import Instance

# Imported on demand: a zip holds no bytecode, and a small board should not compile all of it for each hook.
HOOKS = {
    **{name: ("_releases.hooks", name) for name in ("pick", "serve", "commit", "drain", "clean")},
    "watch": ("_releases.watchdog", "watch"),
}
CHORES = {
    "tune": ("_operations.tuning", "tune_at_boot"),
    "recover": ("_releases.switch", "recover"),
    "hand-over": ("_operations.gateway", "hand_over_health"),
    "follow-names": ("_operations.gateway", "follow_names"),
}
JOBS = {
    "engine": ("_engines.provide", "provide_engines"),
    "model": ("_models.provide", "provide_models"),
    "offer": ("_transfer.offer", "serve"),
    "release": ("_releases.staging", "write_releases"),
    "rollback": ("_releases.staging", "write_previous_releases"),
    "tuning": ("_operations.tuning", "tune"),
    "switch": ("_releases.switch", "switch_instances"),
}


def main() -> None:
    os.umask(0o022)
    verb, name = [*sys.argv[1:3], "", ""][:2]
    try:
        if verb in HOOKS and name:
            _function(*HOOKS[verb])(Instance(name))
        elif verb in CHORES:
            _function(*CHORES[verb])()
        elif verb == "job":
            job = _function("_system.jobs", "Job")(name)
            job.perform(_function(*JOBS[job.kind]))
        elif verb == "check":
            for each in [*HOOKS.values(), *CHORES.values(), *JOBS.values()]:
                _function(*each)
        else:
            raise FleetError("This program is run by systemd. Use systemctl on llamafleet@INSTANCE.service instead.")
    except FleetError as error:
        raise SystemExit(f"llamafleet: {error}") from None


def _function(module: str, name: str) -> Any:
    return getattr(importlib.import_module(f"..{module}", __package__), name)
