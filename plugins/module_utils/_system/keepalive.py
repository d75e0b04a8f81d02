"""Keeping a connection of another process alive."""

from __future__ import annotations

import ctypes
import os
import socket
from pathlib import Path

_PIDFD_OPEN, _PIDFD_GETFD = 434, 438  # the same on x86-64 and arm64
_KEEPALIVE = {"TCP_KEEPIDLE": 10, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 4}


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
