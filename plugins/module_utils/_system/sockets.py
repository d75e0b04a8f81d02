"""TCP between a head and its workers."""

from __future__ import annotations

import contextlib
import ctypes
import os
import socket
from pathlib import Path

from .._contracts.jobs import Fence, FenceRequest, JobSecrets
from .._contracts.state import Link

_PIDFD_OPEN, _PIDFD_GETFD = 434, 438  # the same on x86-64 and arm64
_KEEPALIVE = {"TCP_KEEPIDLE": 10, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 4}
CONNECT_SECONDS = 2


def link_to(host: str) -> Link | None:
    """Sends nothing: connecting a datagram socket only chooses the route."""
    with contextlib.suppress(OSError, UnicodeError), socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.connect((host, 9))
        return Link(head=probe.getsockname()[0], worker=probe.getpeername()[0])
    return None


def try_fence(request: FenceRequest, secrets: JobSecrets | None = None) -> Fence:
    """Silence counts only if the port below, on which nothing listens, answers with a refusal."""
    link = link_to(request["address"])
    if link is None or link["head"] == request["head"]:
        return "unseen"
    worker = _connect(request["address"], request["port"])
    if worker is None:
        return "open"
    control = _connect(request["address"], request["port"] - 1)
    return "closed" if control is None or isinstance(control, ConnectionRefusedError) else "unseen"


def _connect(address: str, port: int) -> OSError | None:
    try:
        socket.create_connection((address, port), CONNECT_SECONDS).close()
    except OSError as error:
        return error
    return None


def keep_alive(process: int, inode: str) -> None:
    """Turn keepalive on for a socket of another process, through a copy of its descriptor."""
    for link in Path(f"/proc/{process}/fd").iterdir():
        if os.readlink(link) == f"socket:[{inode}]":
            handle = _call(_PIDFD_OPEN, process, 0)
            try:
                with socket.socket(fileno=_call(_PIDFD_GETFD, handle, int(link.name), 0)) as copy:
                    for name, value in _KEEPALIVE.items():
                        copy.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
                    copy.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            finally:
                os.close(handle)


def _call(number: int, *arguments: int) -> int:
    result: int = ctypes.CDLL(None, use_errno=True).syscall(number, *arguments)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
