"""The tuning that a node is asked for, and the tuning that it has."""

from __future__ import annotations

from typing import TypedDict

OLLAMA = "ollama.service"
OLLAMA_PORT = 11434


class Wish(TypedDict):
    power_mode: str
    cpu_governor: str
    jetson_clocks: bool
    stop_ollama: bool


NO_WISH = Wish(power_mode="", cpu_governor="", jetson_clocks=False, stop_ollama=False)


class TuningState(TypedDict):
    applied: Wish | None
    power_modes: list[str]
    power_mode: str | None
    governors: list[str]
    available_governors: list[str]
    has_jetson_clocks: bool
    clocks_pinned: bool
    ollama_runs: bool
    ollama_was_on: bool
    at_boot: bool


class ServiceState(TypedDict):
    enabled: bool
    active: bool


class TuningNotes(TypedDict, total=False):
    """tuning.json: what was applied, and what it replaced."""

    wish: Wish
    power_mode: str | None
    ollama: ServiceState
