"""Installs packages on a machine as it is: some sources may be broken, and some packages unfinished.

It changes no source, and runs no script that another installation has left pending.
"""

from __future__ import annotations

import contextlib
import itertools
import tempfile
from pathlib import Path
from typing import Mapping, Sequence

from .._base import files
from .._base.errors import FleetError
from .._base.proxies import spelled_out
from .._contracts.jobs import PackageOutcome, PackageRequest
from .._hardware.sysfs import read_text
from .._system.packages import unfinished_packages
from . import alone
from .failures import cause_in, explained, without_place
from .programs import BusyError, FailedError, Programs, require_idle, starting_no_service
from .sources import Source, not_updated, read_sources, show_only
from .steps import finishing_command, names_of, refusal, steps_in, with_states

_KEEP_CONFIGURATION = ("--option=Dpkg::Options::=--force-confdef", "--option=Dpkg::Options::=--force-confold")


def install(request: PackageRequest, environment: Mapping[str, str], root: Path = Path("/")) -> PackageOutcome:
    # Only root can enter the folder, as a source may hold a password. /tmp may be in memory.
    with tempfile.TemporaryDirectory(prefix="llamafleet-apt-", dir=root / "var/tmp") as scratch:
        installation = _Installation(request, environment, root, Path(scratch))
        try:
            installation.run()
        except BusyError:
            return PackageOutcome(busy=True, warnings=[])
        except (FailedError, FleetError) as error:
            cause = explained(str(error), request["names"]) if isinstance(error, FailedError) else str(error)
            failure = f"Cannot install {', '.join(request['names'])}. {cause}"
            raise FleetError("\n".join([failure, *installation.source_warnings()])) from None
    return PackageOutcome(busy=False, warnings=[*installation.source_warnings(), *installation.package_warnings()])


class _Installation:
    def __init__(self, request: PackageRequest, environment: Mapping[str, str], root: Path, scratch: Path) -> None:
        self._wanted, self._start_services = request["names"], request["start_services"]
        self._root, self._scratch = root, scratch
        self._database = root / "var/lib/dpkg/status"
        self._begun = root / "var/cache/llamafleet-installing"  # so that the next run may finish what this one began
        self._sources = read_sources(root / "etc/apt")
        self._broken: dict[Source, str] = {}  # each with apt's reason
        self._options: list[str] = []  # these hide some sources from apt
        self._of_others: dict[str, str] = {}
        uris = [uri for source in self._sources for uri, _suite in source.places]
        self._programs = Programs(spelled_out(environment, uris))

    def run(self) -> None:
        require_idle(self._root)
        if any(self._database.parent.glob("updates/[0-9]*")):
            # dpkg was interrupted, and apt refuses to start. This only brings dpkg's records up to date.
            self._programs.run("dpkg", "--set-selections")
        self._hide_unreadable_sources()
        update = self._programs.attempt("apt-get", *self._options, "update")
        stale = not_updated(self._sources, update.stdout)
        if update.returncode:
            self._hide_unreadable_sources()  # one may have sent a list that apt cannot read
        self._broken.update(stale)
        try:
            self._install()
        except FailedError as error:
            # apt keeps the old list of a source that is gone, and may have chosen a package from it.
            if not stale or "Failed to fetch" not in str(error):
                raise
            self._show(self._sound_sources())
            self._install()

    def source_warnings(self) -> list[str]:
        reasons = {source.file: reason for source, reason in self._broken.items()}
        return [
            f"apt cannot use a source in {file} ({cause_in(reason, 1)}). "
            "If the network is not at fault, correct or remove that source. `sudo apt update` checks it."
            for file, reason in reasons.items()
        ]

    def package_warnings(self) -> list[str]:
        if not self._of_others:
            return []
        names = sorted(self._of_others)
        return [
            f"An earlier installation left {with_states(names, self._of_others)} unfinished. This run left that as "
            f"it is. `{finishing_command(names, self._of_others)}` would run the scripts that are pending."
        ]

    def _sound_sources(self) -> list[Source]:
        return [source for source in self._sources if source not in self._broken]

    def _show(self, sources: Sequence[Source]) -> None:
        self._options = show_only(sources, self._scratch / "sources")

    def _why_unreadable(self) -> str:
        result = self._programs.attempt("apt-cache", *self._options, "policy", "dpkg")
        return result.stdout if result.returncode else ""

    def _hide_unreadable_sources(self) -> None:
        """One bad entry stops apt altogether. Its message does not always name the file, so each is tried."""
        if not self._why_unreadable():
            return
        self._show([])
        if failure := self._why_unreadable():
            raise FailedError(failure)  # no source is at fault
        kept: list[Source] = []
        for _file, group in itertools.groupby(self._sound_sources(), lambda source: source.file):
            entries = list(group)
            self._show([*kept, *entries])
            if not self._why_unreadable():
                kept += entries
                continue
            for entry in entries:
                self._show([*kept, entry])
                if failure := self._why_unreadable():
                    self._broken[entry] = without_place(failure)
                else:
                    kept.append(entry)
        self._show(kept)

    def _install(self) -> None:
        apt_install = ["apt-get", *self._options, "--yes", "--no-install-recommends", "install", *self._wanted]
        require_idle(self._root)
        steps = steps_in(self._programs.run(*apt_install, "--simulate"))
        require_idle(self._root)
        ours = {*self._wanted, *read_text(self._begun).split()}
        unfinished = unfinished_packages(self._database)
        self._of_others = {name: state for name, state in unfinished.items() if name not in ours}
        if reason := refusal(self._wanted, steps, self._of_others):
            raise FleetError(reason)
        if self._of_others:
            archives = alone.download(self._programs, self._options, steps, self._scratch / "archives")
            alone.require_independent(self._programs, archives, self._of_others, self._database)
        files.write(self._begun, " ".join([*names_of(steps, "unpack"), *ours.intersection(unfinished)]))
        with contextlib.nullcontext() if self._start_services else starting_no_service(self._root):
            if self._of_others:
                alone.install(self._programs, steps, archives, self._of_others, self._database)
            else:
                self._programs.run(*apt_install, "--no-remove", *_KEEP_CONFIGURATION)
        self._begun.unlink()
