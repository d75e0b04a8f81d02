"""Installing beside unfinished packages. apt would run their scripts, so dpkg is given our packages by name."""

from __future__ import annotations

import itertools
from pathlib import Path
from typing import Mapping, Sequence

from .._base import files
from .._base.errors import FleetError
from .._system.packages import installed_packages, unfinished_packages
from .programs import Programs
from .steps import Step, blockers, is_protected, needs_unfinished

# Without --no-triggers, dpkg also runs the triggers that others have left pending.
_DPKG = ("dpkg", "--no-triggers", "--force-confdef", "--force-confold")


def download(programs: Programs, options: Sequence[str], steps: Sequence[Step], folder: Path) -> dict[Step, Path]:
    """apt checks each file against its signed source, as it does for an installation."""
    files.remove(folder)
    archives = {}
    for step in (step for step in steps if step.verb == "unpack"):
        own = folder / f"{step.name}_{step.architecture}"
        own.mkdir(parents=True)
        programs.run(
            "apt-get", *options, "download", f"{step.name}:{step.architecture}={step.version}", folder=str(own)
        )
        archives[step] = next(own.glob("*.deb"))
    return archives


def require_independent(
    programs: Programs, archives: Mapping[Step, Path], of_others: Mapping[str, str], database: Path
) -> None:
    """Before anything is unpacked, or our packages would be left unfinished too."""
    usable = {*installed_packages(database), *(step.name for step in archives)}
    fields = "--showformat=${Pre-Depends},${Depends}"
    dependencies = [programs.run("dpkg-deb", "--show", fields, str(path)) for path in archives.values()]
    if needed := blockers(",".join(dependencies), of_others, usable):
        raise FleetError(needs_unfinished(needed, of_others))


def install(
    programs: Programs,
    steps: Sequence[Step],
    archives: Mapping[Step, Path],
    of_others: Mapping[str, str],
    database: Path,
) -> None:
    """In apt's order, which configures a package before it unpacks one that pre-depends on it."""
    ours = [step for step in steps if step.name not in of_others]
    for verb, group in itertools.groupby(ours, lambda step: step.verb):
        if verb == "unpack":
            programs.run(*_DPKG, "--unpack", *(str(archives[step]) for step in group))
        else:
            programs.run(*_DPKG, "--configure", *(f"{step.name}:{step.architecture}" for step in group))
    triggered = [
        name
        for name, state in unfinished_packages(database).items()
        if state == "triggers-pending" and name not in of_others and not is_protected(name)
    ]
    if triggered:
        programs.run(*_DPKG, "--triggers-only", *triggered)
