"""How the rows of a record of use pass between a gateway and the controller."""

from __future__ import annotations

import base64
import json
import zlib
from typing import Iterable, Literal, TypedDict

from .usage import UsageRow

GatewayKind = Literal["recording", "earlier_release", "not_installed"]


class UsageRequest(TypedDict, total=False):
    since: str  # asks for the rows from this day on, or for all if it is empty
    take: str  # the packed rows of another gateway


class UsageAnswer(TypedDict):
    gateway: GatewayKind
    rows: str  # packed. A record outlives its gateway, so any kind may have some


def packed(rows: Iterable[UsageRow]) -> str:
    """As one text: Ansible walks through each value of a result, and a record may have millions."""
    return base64.b64encode(zlib.compress(json.dumps(list(rows)).encode())).decode()


def unpacked(text: str) -> list[UsageRow]:
    return [UsageRow(*row) for row in json.loads(zlib.decompress(base64.b64decode(text)))]
