"""What a host's name stands for, as the controller sees it."""

from __future__ import annotations

import socket


def has_only_ipv6(name: str) -> bool:
    try:
        families = {entry[0] for entry in socket.getaddrinfo(name, None)}
    except (OSError, UnicodeError):  # it may be a name that only SSH's configuration knows
        return False
    return families == {socket.AF_INET6}
