"""Which of a job's reports of progress are worth a line."""

from __future__ import annotations

import re

FIRST_GAP_SECONDS = 15
LONGEST_GAP_SECONDS = 120
_FIGURES = re.compile(r"\d+%|, (about|at most) \d+ \w+ left|[\d.]+ ([KMGT]i)?B\b")


class ProgressLines:
    """A new stage is shown at once. New figures of the same stage are shown after pauses that double."""

    def __init__(self, is_complete: bool) -> None:
        self._is_complete = is_complete
        self._shown = ""
        self._gap = self._next = 0.0

    def is_due(self, progress: str, now: float) -> bool:
        if progress == self._shown:
            return False
        if _FIGURES.sub("", progress) != _FIGURES.sub("", self._shown):
            self._gap = FIRST_GAP_SECONDS
        elif now >= self._next or self._is_complete:
            self._gap = min(2 * self._gap, LONGEST_GAP_SECONDS)
        else:
            return False
        self._shown, self._next = progress, now + self._gap
        return True
