"""Asking systemd."""

from __future__ import annotations

import sys

from .process import attempt, run

_PROPERTIES = "LoadState,ActiveState,SubState,UnitFileState,MainPID,NRestarts,InvocationID"


def systemctl(*arguments: str) -> None:
    # A stop waits for requests to end and a start for a model to load; the unit's hooks bound both.
    run("systemctl", *arguments, timeout=None)


def status(unit: str) -> dict[str, str]:
    lines = attempt(["systemctl", "show", f"--property={_PROPERTIES}", "--", unit]).stdout.splitlines()
    found = dict(line.split("=", 1) for line in lines if "=" in line)
    return {name: found.get(name, "") for name in _PROPERTIES.split(",")}


def is_active(unit: str) -> bool:
    return status(unit)["ActiveState"] == "active"


def log(message: str) -> None:
    """From a hook, to its unit's journal."""
    sys.stdout.write(f"llamafleet: {message}\n")
    sys.stdout.flush()


def journal(invocation: str) -> str:
    """What one start of a unit logged, with systemd's own lines about it."""
    attempt(["journalctl", "--sync"])
    matches = [f"_SYSTEMD_INVOCATION_ID={invocation}", "+", f"INVOCATION_ID={invocation}"]
    return attempt(["journalctl", "--quiet", "--no-pager", "--output=cat", "--lines=400", *matches]).stdout
