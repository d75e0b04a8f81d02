"""What dpkg has recorded about the system's packages."""

from __future__ import annotations

import re
from pathlib import Path

DATABASE = Path("/var/lib/dpkg/status")
_AT_REST = ("installed", "not-installed", "config-files")


def installed_packages(database: Path = DATABASE) -> list[str]:
    """The names of dpkg's configured packages, and the names that they provide."""
    names: set[str] = set()
    text = _read(database)
    own = re.search(r"^Package: dpkg\n(?:.+\n)*?Architecture: (.+)", text, re.MULTILINE)
    foreign = re.compile(rf"^Architecture: (?!all$|{re.escape(own[1]) if own else '.+'}$)", re.MULTILINE)
    for entry in text.split("\n\n"):
        if re.search(r"^Status: \w+ ok (installed|triggers-\w+)$", entry, re.MULTILINE) and not foreign.search(entry):
            for listed in re.findall(r"^(?:Package|Provides): (.*)", entry, re.MULTILINE):
                names.update(each.split()[0] for each in listed.split(","))
    return sorted(names)


def unfinished_packages(database: Path = DATABASE) -> dict[str, str]:
    """The state of each package that has a script still to run, such as half-configured or triggers-pending."""
    states = re.findall(r"^Package: (\S+)\n(?:.+\n)*?Status: \S+ \S+ (\S+)", _read(database), re.MULTILINE)
    return {name: state for name, state in states if state not in _AT_REST}


def _read(database: Path) -> str:
    return database.read_text(errors="replace") if database.exists() else ""
