"""A share that is done and a time that is left, in steps that are worth a line of output."""

from __future__ import annotations

import math
import time
from typing import Callable


class Pace:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._first: tuple[float, int] | None = None  # work that was resumed does not start at 0
        self._said = ("", "")

    def after(self, done: int, total: int) -> tuple[str, str]:
        """The share, and the end of a sentence. They change only together."""
        now, share = self._clock(), f"{done * 20 // total * 5}%"
        if self._first is None or done < self._first[1]:
            self._first = now, done
        if share != self._said[0]:
            seconds, gained = now - self._first[0], done - self._first[1]
            is_known = seconds >= 1 and gained and done < total
            self._said = share, f", about {_rounded((total - done) * seconds / gained)} left" if is_known else ""
        return self._said


def _rounded(seconds: float) -> str:
    return f"{math.ceil(seconds / 5) * 5} s" if seconds < 90 else f"{seconds / 60:.0f} min"
