"""What a calibration has found, in words."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ...module_utils._contracts.calibration import KINDS, Finding
from .._size.speed import spelt
from .deploy import table

HEADINGS = ("  TOKENS/S", "BEFORE", "AFTER", "CHANGE")


class Result(NamedTuple):
    node: str
    name: str  # of the model and the hardware
    finding: Finding

    @property
    def verdict(self) -> str:
        changes, untried = self.finding["changes"], ", ".join(self.finding["untried"])
        found = f"It is faster with {spelt(changes)}." if changes else "No trial gained more than the noise."
        return found + (f" Trials left out for time: {untried}. Raise llama_calibrate_minutes." if untried else "")


def render(results: Sequence[Result]) -> str:
    return "\n\n".join(map(_paragraph, results))


def _paragraph(result: Result) -> str:
    before, after = result.finding["before"], result.finding["after"]
    rows = [
        (
            f"  {KINDS[kind]}",
            f"{speed:.1f}",
            *((f"{after[kind]:.1f}", f"{after[kind] / speed - 1:+.0%}") if after else ("", "")),
        )
        for kind, speed in before.items()
    ]
    tried = [f"  - {line}" for line in result.finding["tried"]]
    return "\n".join(
        [f"{result.name}, measured on {result.node}:", *tried, table([HEADINGS, *rows]), f"  {result.verdict}"]
    )
