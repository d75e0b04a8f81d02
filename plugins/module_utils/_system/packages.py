"""The system's packages."""

from __future__ import annotations

import re
from pathlib import Path


def installed_packages(database: Path = Path("/var/lib/dpkg/status")) -> list[str]:
    """The names of dpkg's fully installed packages, and the names that they provide."""
    names: set[str] = set()
    text = database.read_text(errors="replace") if database.exists() else ""
    own = re.search(r"^Package: dpkg\n(?:.+\n)*?Architecture: (.+)", text, re.MULTILINE)
    foreign = re.compile(rf"^Architecture: (?!all$|{re.escape(own[1]) if own else '.+'}$)", re.MULTILINE)
    for entry in text.split("\n\n"):
        if re.search(r"^Status: \w+ ok installed$", entry, re.MULTILINE) and not foreign.search(entry):
            for listed in re.findall(r"^(?:Package|Provides): (.*)", entry, re.MULTILINE):
                names.update(each.split()[0] for each in listed.split(","))
    return sorted(names)
