"""Who listens on a port."""

from __future__ import annotations

import contextlib
import ipaddress
import os
import re
import socket
import struct
from pathlib import Path

from .._base import layout
from .._contracts.state import Owner

_LISTENING = "0A"
# Stopping one of these would end far more than the listener.
_NOT_A_RIVAL = re.compile(r"(user@\d+|docker|containerd|ssh|sshd|cron|rc-local|systemd-.*)\.service")


def owner_of(host: str, port: int, proc: Path = Path("/proc")) -> Owner | None:
    sockets = {f"socket:[{inode}]" for inode in _listeners(host, port, proc)}
    if not sockets:
        return None
    for descriptor in proc.glob("[0-9]*/fd"):
        with contextlib.suppress(OSError):  # processes come and go
            if any(_target(each) in sockets for each in descriptor.iterdir()):
                return _describe(descriptor.parent)
    return Owner(program="a process that cannot be seen from here", pid=0, unit=None, instance=None)


def _target(descriptor: Path) -> str:
    with contextlib.suppress(OSError):
        return os.readlink(descriptor)
    return ""


def _listeners(host: str, port: int, proc: Path) -> list[str]:
    tables = [proc / "net" / name for name in ("tcp", "tcp6")]
    rows = [line.split() for table in tables if table.exists() for line in table.read_text().splitlines()[1:]]
    return [row[9] for row in rows if row[3] == _LISTENING and _clashes(row[1], host, port)]


def _clashes(local: str, host: str, port: int) -> bool:
    words, _colon, number = local.partition(":")
    if int(number, 16) != port:
        return False
    packed = b"".join(struct.pack("=I", int(word, 16)) for word in re.findall(".{8}", words))
    ours, theirs = ipaddress.ip_address(host), ipaddress.ip_address(packed)
    theirs = getattr(theirs, "ipv4_mapped", None) or theirs
    if ours.version != theirs.version:
        return "::" in (str(ours), str(theirs))  # it stands for the addresses of both families
    return ours.is_unspecified or theirs.is_unspecified or ours == theirs


def _describe(process: Path) -> Owner:
    command = (process / "cmdline").read_bytes().decode(errors="replace")
    ours = re.search(rf"\0--model\0{re.escape(str(layout.STATE))}/instances/([^/]+)/", command)
    service = re.search(r"/system\.slice/(?:[^/\n]+\.slice/)*([^/\n]+\.service)", (process / "cgroup").read_text())
    unit = service[1] if service and not _NOT_A_RIVAL.fullmatch(service[1]) else None
    return Owner(
        program=(process / "comm").read_text().strip(),
        pid=int(process.name),
        unit=layout.Instance(ours[1]).unit if ours else unit,
        instance=ours[1] if ours else None,
    )


def is_own_address(host: str) -> bool:
    try:
        with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as probe:
            probe.bind((host, 0))
    except OSError:
        return False
    return True
