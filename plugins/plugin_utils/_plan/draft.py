"""What a stage writes down while it works. No draft leaves the stage that began it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Callable, TypeVar

from ...module_utils._base.errors import FleetError
from ...module_utils._contracts.jobs import SwitchRequest
from .work import Diff, Part, Work

_T = TypeVar("_T")


@dataclass
class Draft:
    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    work: Work = field(default_factory=Work)
    steps: list[str] = field(default_factory=list)
    recoveries: list[str] = field(default_factory=list)
    diff: list[Diff] = field(default_factory=list)

    def attempt(self, function: Callable[..., _T], *arguments: object) -> _T | None:
        """A refusal is noted, and planning goes on to find the others."""
        try:
            return function(*arguments)
        except FleetError as error:
            self.problems.append(str(error))
            return None

    def refuse_or_warn(self, refuses: bool, message: str) -> None:
        if refuses:
            self.problems.append(message)
        else:
            self.warnings.append(message)

    def switch(self) -> SwitchRequest:
        """The request of the switch job, without the names of the releases, which are known only after staging."""
        return self.work.setdefault("switch", {})

    def add(self, part: Part) -> None:
        self.work.update(part.work)
        self.steps += part.steps
        self.recoveries += part.recoveries
        self.diff += part.diff

    def part(self) -> Part:
        return Part(self.work, self.steps, self.recoveries, self.diff)
