"""What a switch changes outside a release: the unit file, and other services that are in the way.

Until the trial has passed, neither change reaches the disk, so a power cut undoes both. So does `restore`.
"""

from __future__ import annotations

from pathlib import Path
from typing import TypedDict, cast

from .._base import files, layout
from .._base.layout import Instance
from .._system import systemd
from .._system.process import attempt

# The one folder in /run whose units win over those in /etc.
TRIAL_UNIT = Path("/run/systemd/system.control") / layout.UNIT_TEMPLATE


class _Notes(TypedDict, total=False):
    instances: list[str]
    displaced: dict[str, int]  # service -> the port that it held


def begin(instances: list[str], unit: str | None) -> None:
    restore()  # in case this job got the lock ahead of a killed one's recovery
    files.save(_notes_file(), {"instances": instances, "displaced": {}})
    if unit:
        files.write(TRIAL_UNIT, unit)
        systemd.systemctl("daemon-reload")


def displace(unit: str, port: int) -> None:
    notes = _notes()
    files.save(_notes_file(), {**notes, "displaced": {**notes["displaced"], unit: port}})
    systemd.systemctl("stop", unit)


def retire_displaced(port: int | None = None) -> None:
    """A new server answers on this port, so the service that used it is disabled. With no port, all are."""
    notes = _notes()
    for unit in [unit for unit, held in notes["displaced"].items() if port in (held, None)]:
        attempt(["systemctl", "disable", unit])
        del notes["displaced"][unit]
    files.save(_notes_file(), notes)


def keep(unit: str | None) -> None:
    retire_displaced()
    if unit:
        files.write(layout.UNITS / layout.UNIT_TEMPLATE, unit)
    _end_unit_trial()
    files.remove(_notes_file())


def restore() -> list[str]:
    """Undo what was not kept, and return the services that were started again."""
    notes = _notes()
    if not notes:
        return []
    _end_unit_trial()
    for instance in map(Instance, notes["instances"]):
        files.remove(instance.next_agent)
        files.remove(instance.next)
        if instance.current.is_symlink():
            attempt(["systemctl", "start", "--no-block", instance.unit])
    for unit in notes["displaced"]:
        attempt(["systemctl", "start", unit], timeout=None)
    files.remove(_notes_file())
    return list(notes["displaced"])


def _end_unit_trial() -> None:
    if TRIAL_UNIT.exists():
        TRIAL_UNIT.unlink()
        systemd.systemctl("daemon-reload")


def _notes() -> _Notes:
    return cast(_Notes, files.load(_notes_file()) or {})


def _notes_file() -> Path:
    return layout.RUN / "switch.json"
