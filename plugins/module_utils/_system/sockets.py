"""TCP between a head and its workers."""

from __future__ import annotations

import contextlib
import socket

from .._contracts.jobs import Fence, FenceRequest, JobSecrets
from .._contracts.state import Link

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
