"""What to tell the user when apt or dpkg fails."""

from __future__ import annotations

import re
from typing import Sequence

from .._contracts.recipe import without_logins
from .._system.process import last_lines

# The first that matches. {0} is what the pattern has found, and {wanted} the packages that were asked for.
_ADVICE = (
    (r"enough free space in (\S+)\.", "Free some space for {0}, for example with `sudo apt clean`."),
    (r"No space left on device", "Free some space, for example with `sudo apt clean`."),
    (r"Syntax error (/\S+?):\d+", "Correct or remove {0}, and check it with `sudo apt update`."),
    (r"(?:record in the preferences file|Unable to parse package file) (/[^\s,]+)", "Correct or remove {0}."),
    (
        r"(?:Unable to locate package|E: Package) '?([^\s']+)",
        "No working source of this node has {0}. Add or mend the source that has it in /etc/apt, "
        "and check it with `sudo apt update && apt-cache policy {0}`.",
    ),
    (r"The package (\S+) needs to be reinstalled", "Get its .deb file, and install that with `sudo dpkg --install`."),
    (r"--fix-broken", "These packages were broken before. Mend them with `sudo apt --fix-broken install`."),
    (
        r"unmet dependencies|[Hh]eld packages",
        "Look for a held package with `apt-mark showhold`, and release it with `sudo apt-mark unhold NAME`. "
        "`sudo apt install {wanted}` shows the whole conflict.",
    ),
    (
        r"Failed to fetch .*(?:from proxy|Proxy Authentication)",
        "The proxy refuses. Check http_proxy, no_proxy and `apt-config dump | grep -i proxy`, "
        "and try it with `sudo apt update`.",
    ),
    (r"Failed to fetch", "Check the node's network and any proxy, and try them with `sudo apt update`."),
    (r"error processing package ([^\s:]+)", "Mend the cause, and finish the package with `sudo dpkg --configure {0}`."),
)
_OTHERWISE = "Run `sudo apt install {wanted}` on the node to see all of apt's output."
_TELLING = re.compile(
    r"^(?:E: .*|dpkg(?:-deb)?: .*(?:\n .*)*| +(?:\S+ : )? *(?:PreDepends|Depends|Breaks|Conflicts): .*)", re.M
)


def cause_in(output: str, count: int = 8) -> str:
    """The lines that say what went wrong. The address of a source may hold a password."""
    safe = without_logins(output)
    lines = "\n".join(_TELLING.findall(safe)).splitlines()[:count]
    return last_lines("\n".join(lines) or safe, count)


def without_place(output: str) -> str:
    """For a complaint about our copy of the sources, whose path and line numbers would mislead."""
    return re.sub(r"(?: on line \d+| \d+)? (?:in|of) (?:\w+ ){1,2}/\S+", "", output)


def explained(output: str, wanted: Sequence[str]) -> str:
    for pattern, advice in _ADVICE:
        if found := re.search(pattern, output):
            return f"{cause_in(output)}\n{advice.format(*found.groups(), wanted=' '.join(wanted))}"
    return f"{cause_in(output)}\n{_OTHERWISE.format(wanted=' '.join(wanted))}"


def is_busy(output: str) -> bool:
    return bool(re.search(r"Could not get lock|is another process using it|locked by another process", output))
