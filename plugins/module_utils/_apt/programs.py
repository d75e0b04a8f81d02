"""Running apt and dpkg without a terminal, and beside others who use them."""

from __future__ import annotations

import contextlib
import fcntl
import subprocess
from pathlib import Path
from typing import Iterator, Mapping

from .._base import files
from .._hardware.sysfs import read_text
from .._system.process import PATH, attempt
from .failures import is_busy

_UNATTENDED = {
    "LC_ALL": "C",  # the output is read
    "DEBIAN_FRONTEND": "noninteractive",
    "APT_LISTCHANGES_FRONTEND": "none",
    "NEEDRESTART_SUSPEND": "1",  # or Ubuntu restarts other services after the installation
}
_START_NOTHING = "#!/bin/sh\n# Written by llamafleet.llamacpp, for the time of one installation.\nexit 101\n"


class BusyError(Exception):
    """Another program is using apt or dpkg."""


class FailedError(Exception):
    """The text is all that the program printed."""


class Programs:
    def __init__(self, environment: Mapping[str, str]) -> None:
        path = ":".join(filter(None, [environment.get("PATH"), PATH]))  # dpkg needs sbin
        self._environment = {**environment, **_UNATTENDED, "PATH": path}

    def attempt(self, *argv: str, folder: str = "/") -> subprocess.CompletedProcess[str]:
        """With no time limit, as a dpkg that is killed leaves a broken system."""
        result = attempt(argv, None, self._environment, folder=folder)
        if result.returncode and is_busy(result.stdout):
            raise BusyError
        return result

    def run(self, *argv: str, folder: str = "/") -> str:
        result = self.attempt(*argv, folder=folder)
        if result.returncode:
            raise FailedError(result.stdout)
        return result.stdout


def require_idle(root: Path) -> None:
    """While another installation runs, its packages only look unfinished."""
    for name in ("lock-frontend", "lock"):
        with contextlib.suppress(FileNotFoundError), (root / "var/lib/dpkg" / name).open("r+") as lock:
            try:
                fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except (BlockingIOError, PermissionError):
                raise BusyError from None


@contextlib.contextmanager
def starting_no_service(root: Path) -> Iterator[None]:
    """Debian's packages ask policy-rc.d before they start their service."""
    policy = root / "usr/sbin/policy-rc.d"
    theirs = policy.with_name("policy-rc.d.llamafleet-saved")
    is_left_over = read_text(policy).strip() == _START_NOTHING.strip()  # by a run that was cut short
    if not is_left_over and (policy.exists() or policy.is_symlink()):
        policy.replace(theirs)
    files.write(policy, _START_NOTHING, 0o755)
    try:
        yield
    finally:
        if theirs.exists() or theirs.is_symlink():
            theirs.replace(policy)
        else:
            policy.unlink()
