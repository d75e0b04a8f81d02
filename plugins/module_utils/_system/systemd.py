"""Asking systemd."""

from __future__ import annotations

import contextlib
import sys
from typing import Iterator, Sequence, TypedDict, cast

from .process import attempt, run


class UnitStatus(TypedDict):
    LoadState: str
    ActiveState: str
    SubState: str
    UnitFileState: str
    MainPID: str
    NRestarts: str
    InvocationID: str


_PROPERTIES = list(UnitStatus.__annotations__)


def systemctl(*arguments: str) -> None:
    # A stop waits for requests to end and a start for a model to load; the unit's hooks bound both.
    run("systemctl", *arguments, timeout=None)


def status(unit: str) -> UnitStatus:
    lines = attempt(["systemctl", "show", f"--property={','.join(_PROPERTIES)}", "--", unit]).stdout.splitlines()
    found = dict(line.split("=", 1) for line in lines if "=" in line)
    return cast(UnitStatus, {name: found.get(name, "") for name in _PROPERTIES})


def is_active(unit: str) -> bool:
    return status(unit)["ActiveState"] == "active"


@contextlib.contextmanager
def stopped(units: Sequence[str]) -> Iterator[None]:
    """Afterwards, wait until they have started again or have failed to."""
    try:
        if units:
            systemctl("stop", *units)
        yield
    finally:
        if units:
            attempt(["systemctl", "start", *units], timeout=None)


def log(message: str, kind: str = "") -> None:
    """From a hook, to its unit's journal. The diagnosis uses the kind of a failure."""
    sys.stdout.write(f"llamafleet: {message}{kind and f' [{kind}]'}\n")
    sys.stdout.flush()


def journal(invocation: str) -> str:
    """What one start of a unit logged, with systemd's own lines about it."""
    attempt(["journalctl", "--sync"])
    matches = [f"_SYSTEMD_INVOCATION_ID={invocation}", "+", f"INVOCATION_ID={invocation}"]
    return attempt(["journalctl", "--quiet", "--no-pager", "--output=cat", "--lines=400", *matches]).stdout
