"""What is wrong with a fleet: how bad it is, since when, why, and the command that helps."""

from __future__ import annotations

import enum
import shlex
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple, TypedDict

from .times import iso_time


class Rank(enum.IntEnum):
    """The worst first."""

    GATEWAY_DOWN = enum.auto()
    MODEL_DOWN = enum.auto()  # an error that leaves a model with no server
    ERROR = enum.auto()
    DEGRADED = enum.auto()
    PROBATION = enum.auto()
    FULL_DISK = enum.auto()
    CRASH = enum.auto()
    WARNING = enum.auto()
    REFUSAL = enum.auto()
    DRIFT = enum.auto()

    @property
    def level(self) -> str:
        if self <= Rank.ERROR:
            return "error"
        return "warning" if Rank.PROBATION <= self <= Rank.WARNING else self.name.lower()


class Remedy(NamedTuple):
    """What to run next, on whichever hosts have the problem."""

    purpose: str  # it follows the word "To"
    program: Literal["module", "site.yml", "controller"]
    arguments: tuple[str, ...] = ()
    host: str = ""  # where it runs instead


def on_host(purpose: str, *command: str) -> Remedy:
    return Remedy(purpose, "module", ("-b", "-a", shlex.join(command)))


def site(purpose: str, *options: str) -> Remedy:
    return Remedy(purpose, "site.yml", options)


def read_log(unit: str) -> Remedy:
    return on_host("read its log", "journalctl", "-u", unit, "-n", "100")


CHECK_SETTINGS = site("check the settings after a change", "--check")


class Problem(NamedTuple):
    rank: Rank
    host: str
    instance: str | None  # None if it concerns the whole host
    cause: str  # lines from a log are indented
    remedy: Remedy
    time: float | None = None  # when it began, or when the last crash happened


class CommandLine(NamedTuple):
    """How this run was started, so that a command from the report reaches the same hosts in the same way."""

    site: str = "site.yml"
    options: Sequence[str] = ()
    limit: str = ""

    def spelt(self, remedy: Remedy, hosts: Sequence[str]) -> str:
        if remedy.program == "module":
            return shlex.join(["ansible", remedy.host or ",".join(hosts), *self.options, *remedy.arguments])
        if remedy.program == "site.yml":
            limit = ["--limit", self.limit] if self.limit else []
            return shlex.join(["ansible-playbook", self.site, *self.options, *limit, *remedy.arguments])
        return shlex.join(remedy.arguments)


class Finding(TypedDict):
    """A problem as it is shown and saved: once for all that have it."""

    level: str
    names: list[str]
    hosts: list[str]
    time: str | None
    cause: str
    purpose: str
    command: str


def label(host: str, instance: str | None) -> str:
    return host if instance in (None, "default") else f"{host}/{instance}"


def findings_of(problems: Iterable[Problem], command_line: CommandLine) -> list[Finding]:
    """The worst first."""
    alike: dict[tuple[str, str, Remedy], list[Problem]] = {}
    for problem in sorted(problems, key=lambda problem: problem.rank):
        alike.setdefault((problem.rank.level, problem.cause, problem.remedy), []).append(problem)
    findings = []
    for (level, cause, remedy), group in alike.items():
        hosts = list(dict.fromkeys(problem.host for problem in group))
        times = [problem.time for problem in group if problem.time is not None]
        findings.append(
            Finding(
                level=level,
                names=list(dict.fromkeys(label(problem.host, problem.instance) for problem in group)),
                hosts=hosts,
                time=iso_time(min(times)) if times else None,
                cause=cause,
                purpose=remedy.purpose,
                command=command_line.spelt(remedy, hosts),
            )
        )
    return findings
