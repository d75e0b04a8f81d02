"""The page by which a server tells the gateway that it takes requests, and for which model.

A node thus drains by itself at every stop, and needs no access to the gateway.
"""

from __future__ import annotations

import time
from pathlib import Path

from .._base import files
from .._base.layout import Instance
from .._contracts.routes import sign

# The gateway checks once a second. It drops a server after two failed checks, and uses it after one good check.
CLOSING_SECONDS = 3
OPENING_SECONDS = 1.2


def folder_of(instance: Instance) -> Path:
    return instance.run / "gate"


def open_gate(instance: Instance, alias: str) -> None:
    files.write(folder_of(instance) / "index.html", sign(alias))
    time.sleep(OPENING_SECONDS)  # or the next node of a rollout could close before this one counts


def close_gate(instance: Instance) -> None:
    """Return once the gateway has noticed. After a crash too: the next server on this port may have another model."""
    page = folder_of(instance) / "index.html"
    if page.exists():
        page.write_text("")
        time.sleep(CLOSING_SECONDS)
        page.unlink()
