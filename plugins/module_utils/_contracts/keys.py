"""API keys as a gateway knows them: by their hashes, which are called tags."""

from __future__ import annotations

import hashlib
from typing import Iterable


def key_tag(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest().upper()


def masked(tags: Iterable[str], secret: str) -> list[str]:
    """Hide tags on their way to the controller, as `-vvv` prints what a module returns. A second call unmasks them."""
    return [f"{int(tag, 16) ^ int(key_tag(f'{secret} {index}'), 16):064X}" for index, tag in enumerate(tags)]
