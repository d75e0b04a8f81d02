"""How much each key has under way, and has asked for in the last minute."""

from __future__ import annotations

import math
from collections import Counter, defaultdict, deque

from ..module_utils._contracts.keys import KeyLimit
from .errors import RefusalError

MINUTE = 60


class Limits:
    def __init__(self) -> None:
        self._under_way: Counter[str] = Counter()
        self._times: dict[str, deque[float]] = defaultdict(deque)

    def admit(self, name: str, limit: KeyLimit, weight: int, now: float) -> None:
        """Every key's requests are counted, so that a new limit knows of those that are under way."""
        times = self._times[name]
        while times and now - times[0] >= MINUTE:
            times.popleft()
        if "concurrent" in limit and self._under_way[name] + weight > limit["concurrent"]:
            raise _over(f"requests at a time, which is {limit['concurrent']}", 1)
        if "per_minute" in limit:
            if len(times) >= limit["per_minute"]:
                wait = times[-limit["per_minute"]] + MINUTE - now
                raise _over(f"requests in a minute, which is {limit['per_minute']}", wait)
            times.append(now)
        self._under_way[name] += weight

    def release(self, name: str, weight: int) -> None:
        self._under_way[name] -= weight


def _over(what: str, seconds: float) -> RefusalError:
    message = f"This key has reached its limit of {what}."
    return RefusalError(429, message, retry_after=max(math.ceil(seconds), 1), code="rate_limit_exceeded")
