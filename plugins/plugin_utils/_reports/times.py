"""Times as the reports save and show them."""

from __future__ import annotations

from datetime import datetime, timezone

_UNITS = (("days", 86400), ("h", 3600), ("min", 60))


def iso_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, timezone.utc).isoformat(timespec="seconds")


def clock_time(time: str, now: datetime) -> str:
    moment = datetime.fromisoformat(time)
    return f"{moment:%H:%M} UTC" if moment.date() == now.date() else f"{moment:%Y-%m-%d %H:%M} UTC"


def ago(time: str, now: datetime) -> str:
    seconds = max((now - datetime.fromisoformat(time)).total_seconds(), 0)
    for unit, length in _UNITS:
        if seconds >= 2 * length:
            return f"{seconds // length:.0f} {unit} ago"
    return f"{seconds:.0f} s ago"
