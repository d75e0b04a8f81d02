"""What the parts of the planner share."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Callable

from ...module_utils._base.errors import FleetError
from .._platforms.engine import Engine
from .._settings.reader import ServerSettings
from .._sharing.pins import Pin


@dataclass
class Plan:
    """`work` has a key for each role's share, and none where there is nothing to do."""

    work: dict[str, Any] = field(default_factory=dict)
    steps: list[str] = field(default_factory=list)
    instances: dict[str, dict[str, Any]] = field(default_factory=dict)  # what the report shows
    pending: list[str] = field(default_factory=list)  # the instances that are to switch
    serving: list[str] = field(default_factory=list)  # the models that a restart would take from clients
    diff: list[dict[str, str]] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def attempt(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """A refusal is noted, and planning goes on to find the others."""
        try:
            return function(*arguments)
        except FleetError as error:
            self.problems.append(str(error))
            return None

    def switch(self) -> dict[str, Any]:
        """The request of the switch job, less the names of the releases, which only staging can tell."""
        self.work.setdefault("releases", [])
        request: dict[str, Any] = self.work.setdefault("switch", {})
        return request


@dataclass(frozen=True)
class Choice:
    """An instance, with the engine and the model that it is to run."""

    server: ServerSettings
    engine: Engine
    pin: Pin

    def has_model(self, state: dict[str, Any]) -> bool:
        return all(state["models"].get(file["sha256"]) for file in self.pin["resolution"]["files"])
