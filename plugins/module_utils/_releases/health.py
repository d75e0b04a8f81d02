"""Whether an instance is serving its current release."""

from __future__ import annotations

import time
from typing import TypedDict

from .._base.diagnosis import account_of
from .._base.errors import FleetError
from .._base.layout import Instance
from .._contracts.probe import ProbeResult
from .._contracts.state import Trouble, not_mounted
from .._server.probe import probe
from .._system import disks, systemd
from .._system.process import attempt
from .._system.systemd import UnitStatus
from . import records, sense
from .release import Release

PROBE_SECONDS = 120  # a large model on a small CPU is slow, not hung
NO_RELEASE = Trouble(kind="no_release", message="It has no release.")


class Health(TypedDict):
    probe: ProbeResult | None
    trouble: Trouble | None


def examine(instance: Instance, release: Release, unit: UnitStatus) -> Health:
    if mount := disks.missing_mount(release.spec["data_dir"]):
        return Health(probe=None, trouble=Trouble(kind="unmounted", message=not_mounted(mount)))
    if unit["ActiveState"] != "active":
        return Health(probe=None, trouble=_why_down(instance, release, unit))
    try:
        result = probe(
            release.server(),
            model=release.spec["alias"],
            timeout=PROBE_SECONDS,
            model_path=release.model_path,
            busy_ok=True,
            pooling=release.pools,
        )
        if result["sensible"] is False and sense.had_it(release):
            raise sense.loss(result)
    except FleetError as error:
        return Health(probe=None, trouble=Trouble(kind="probe_failed", message=str(error)))
    return Health(probe=result, trouble=None)


def is_stale(instance: Instance, release: Release) -> bool:
    """Whether the server was started from files that have since been repaired."""
    return records.read(instance, "start").get("editions") != release.editions()


def failure_of(instance: Instance, release: Release, invocation: str) -> str:
    return account_of(release.without_secrets(systemd.journal(invocation)), instance.unit, release.traits())


def _why_down(instance: Instance, release: Release, unit: UnitStatus) -> Trouble:
    changing = unit["ActiveState"] in ("activating", "deactivating")  # a crash loop passes through both
    if changing and (failed := records.read(instance, "exit").get("invocation")):
        return Trouble(kind="crashing", message=f"It keeps failing:\n{failure_of(instance, release, failed)}")
    return Trouble(kind="changing" if changing else "stopped", message=f"{instance.unit} is {unit['ActiveState']}.")


def failure_to_spawn(instance: Instance) -> str:
    """For a start that did not get as far as our first hook."""
    return account_of(attempt(["journalctl", "-qo", "cat", "-n", "20", "-u", instance.unit]).stdout, instance.unit)


def failures(instance: Instance) -> int:
    """Starts that have failed since the last trial or the last good start."""
    return records.read(instance, "start").get("failures", 0)


def wait_until_started(instance: Instance, release: Release) -> bool:
    """Return whether the unit is active, after waiting until it is active or has failed to start."""
    deadline = time.monotonic() + release.spec["start_timeout"] + 30
    while not systemd.is_active(instance.unit):
        if time.monotonic() > deadline or failures(instance) > 1:
            return False
        time.sleep(0.5)
    return True
