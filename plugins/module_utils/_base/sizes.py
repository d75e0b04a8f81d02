"""Sizes as people read them."""

from __future__ import annotations

MIB = 1024**2
GIB = 1024**3


def human_size(size: float) -> str:
    if size >= GIB:
        return f"{size / GIB:.1f} GiB"
    if size >= MIB:
        return f"{size / MIB:.0f} MiB"
    return f"{size / 1024:.0f} KiB"
