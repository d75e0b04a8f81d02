"""What support.yml asks of a host beyond its state, and what the host answers."""

from __future__ import annotations

import re
from typing import TypedDict

from .bench import BenchResult


class SupportRequest(TypedDict):
    instances: list[str]  # those of the inventory. One whose first start has failed may have left only its log
    measure: dict[str, list[str]]  # by instance, the models that may be measured


class UnitReport(TypedDict):
    name: str
    state: str
    enabled: bool
    restarts: int
    log: list[str]


class FailedJob(TypedDict):
    kind: str
    error: str


class Identity(TypedDict):
    """What only the host knows to be private. The controller takes it out of every text, and saves none of it."""

    hosts: list[str]
    users: list[str]
    serial_numbers: list[str]


class HostDetails(TypedDict):
    kernel: str
    nvidia_driver: str | None
    packages: dict[str, str]  # name -> version
    units: list[UnitReport]
    failed_jobs: list[FailedJob]
    benchmark: dict[str, BenchResult]
    identity: Identity


def hosts_in(text: str) -> list[str]:
    """Those of its URLs."""
    return re.findall(r"://(?:\S*@)?([\w.-]+)", text)
