"""The sign by which a server tells the gateway that it takes requests, and for which models. It is in its page at /.

A node thus drains by itself at every stop, and needs no access to the gateway.
"""

from __future__ import annotations

import time

from .._base.layout import Instance
from .._contracts.router import SIGN_PREFIX, sign

# The gateway checks once a second. It drops a server after two failed checks, and uses it after one good check.
CLOSING_SECONDS = 3
OPENING_SECONDS = 1.2


def open_gate(instance: Instance, aliases: list[str]) -> None:
    signs = " ".join(map(sign, aliases))
    _show(instance, (f"<!-- {signs} -->\n" if instance.page.exists() else signs).encode())
    time.sleep(OPENING_SECONDS)  # or the next node of a rollout could close before this one counts


def close_gate(instance: Instance) -> None:
    """Return once the gateway has noticed. After a crash too: the next server on this port may have another model."""
    was_open = is_open(instance)
    if instance.gate.exists():
        _show(instance, b"")
    if was_open:
        time.sleep(CLOSING_SECONDS)


def is_open(instance: Instance) -> bool:
    index = instance.gate / "index.html"
    return index.exists() and SIGN_PREFIX.encode() in index.read_bytes()[:20]


def _show(instance: Instance, start: bytes) -> None:
    draft = instance.run / "index.html"
    draft.write_bytes(start + (instance.page.read_bytes() if instance.page.exists() else b""))
    draft.replace(instance.gate / "index.html")
