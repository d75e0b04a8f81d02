"""Whether an instance is serving its current release."""

from __future__ import annotations

from typing import TypedDict

from .._base import files
from .._base.diagnosis import account_of
from .._base.errors import FleetError
from .._base.layout import Instance
from .._server.probe import ProbeResult, probe
from .._system import systemd
from .._system.process import attempt
from .release import Release

PROBE_SECONDS = 120  # a large model on a small CPU is slow, not hung


class Health(TypedDict):
    probe: ProbeResult | None
    problem: str | None


def examine(instance: Instance, release: Release, unit: dict[str, str]) -> Health:
    if unit["ActiveState"] != "active":
        return Health(probe=None, problem=_why_down(instance, release, unit))
    try:
        result = probe(
            release.server(),
            model=release.spec["alias"],
            timeout=PROBE_SECONDS,
            model_path=release.model_path,
            busy_ok=True,
        )
    except FleetError as error:
        return Health(probe=None, problem=str(error))
    return Health(probe=result, problem=None)


def is_stale(instance: Instance, release: Release) -> bool:
    """Whether the server was started from files that have since been repaired."""
    return (files.load(instance.run / "start.json") or {}).get("editions") != release.editions()


def failure_of(instance: Instance, release: Release, invocation: str) -> str:
    return account_of(release.without_secrets(systemd.journal(invocation)), instance.unit)


def _why_down(instance: Instance, release: Release, unit: dict[str, str]) -> str:
    failed = (files.load(instance.run / "exit.json") or {}).get("invocation")
    if failed and unit["ActiveState"] in ("activating", "deactivating"):  # a crash loop passes through both
        return f"It keeps failing:\n{failure_of(instance, release, failed)}"
    return f"{instance.unit} is {unit['ActiveState']}."


def failure_to_spawn(instance: Instance) -> str:
    """For a start that did not get as far as our first hook."""
    return account_of(attempt(["journalctl", "-qo", "cat", "-n", "20", "-u", instance.unit]).stdout, instance.unit)


def failures(instance: Instance) -> int:
    """Starts that have failed since the last trial or the last good start."""
    return int((files.load(instance.run / "start.json") or {}).get("failures", 0))
