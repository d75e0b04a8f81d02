"""The use of a fleet: the records of its gateways, summed."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from datetime import date, datetime, timedelta
from typing import Literal, NamedTuple, TypeVar, Union

from ...module_utils._base.errors import FleetError
from ...module_utils._contracts.usage import UsageRow
from ...module_utils._contracts.usage_exchange import GatewayKind

FORMAT = 1
ARTIFACT_ROWS = 10_000  # AWX keeps an artifact in its database, and passes it to the next job of a workflow

State = Union[GatewayKind, Literal["unread", "left_out"]]
_Name = TypeVar("_Name", bound=Hashable)

_NOTES: dict[State, str] = {
    "recording": "",
    "unread": "{} could not be read, so its use is missing from the sums.",
    "left_out": "--limit leaves out {}, so its use is missing from the sums.",
    "earlier_release": "{} has the gateway of an earlier release, which records no use. Run site.yml to update it.",
    "not_installed": "{} has no gateway yet, so it records no use. Run site.yml.",
}


class Reading(NamedTuple):
    """What a run has learnt from one gateway."""

    state: State
    rows: Sequence[UsageRow] = ()
    error: str = ""


class GatewayNote(NamedTuple):
    name: str
    state: State
    note: str  # empty if all is well


class Counts(NamedTuple):
    requests: int = 0
    errors: int = 0
    cancelled: int = 0
    prompt_tokens: int = 0
    generated_tokens: int = 0
    waited_seconds: float = 0

    @property
    def tokens(self) -> int:
        return self.prompt_tokens + self.generated_tokens


class Use(NamedTuple):
    day: str
    key: str
    model: str
    counts: Counts


class UsageReport(NamedTuple):
    time: datetime
    since: date
    gateways: Sequence[GatewayNote]
    uses: Sequence[Use]  # in the order of day, key and model
    total: Counts
    by_day: Mapping[str, Counts]
    by_key: Mapping[str, Counts]  # this and the next have the most tokens first
    by_model: Mapping[str, Counts]

    @property
    def missing(self) -> list[str]:
        return [gateway.name for gateway in self.gateways if gateway.state in ("unread", "left_out")]


def require_gateways(gateways: Sequence[str], in_run: Iterable[str]) -> None:
    if not gateways:
        raise FleetError(
            "The inventory has no gateway, and only a gateway records use. Did you pass -i? "
            "To have one, put a host in the group llama_gateway, and run site.yml."
        )
    if set(gateways).isdisjoint(in_run):
        raise FleetError(f"--limit matches no gateway, and only a gateway records use. Include {gateways[0]}.")


def first_day(since: int | date, today: date) -> date:
    """A number of days includes today."""
    if isinstance(since, int):
        return today - timedelta(days=since - 1)
    if since > today:
        raise FleetError(f"llama_since is {since}, and today is only {today} in UTC. Write an earlier day.")
    return since


def report_of(readings: Mapping[str, Reading], since: date, time: datetime) -> UsageReport:
    uses = merged(row for reading in readings.values() for row in reading.rows)
    return UsageReport(
        time=time,
        since=since,
        gateways=[_note_of(name, reading) for name, reading in readings.items()],
        uses=uses,
        total=_sum(use.counts for use in uses),
        by_day=summed(uses, lambda use: use.day),
        by_key=_busiest_first(summed(uses, lambda use: use.key)),
        by_model=_busiest_first(summed(uses, lambda use: use.model)),
    )


def merged(rows: Iterable[UsageRow]) -> list[Use]:
    """Two gateways hold the same row during a move. Counts only grow, so the larger is the later."""
    latest: dict[tuple[str, str, str, str], Counts] = {}
    for row in rows:
        identity, counts = row[:4], Counts._make(row[4:])
        latest[identity] = Counts._make(map(max, latest[identity], counts)) if identity in latest else counts
    of_origins = [Use(day, key, model, counts) for (day, key, model, _origin), counts in sorted(latest.items())]
    sums = summed(of_origins, lambda use: (use.day, use.key, use.model))
    return [Use(day, key, model, counts) for (day, key, model), counts in sums.items()]


def summed(uses: Iterable[Use], name_of: Callable[[Use], _Name]) -> dict[_Name, Counts]:
    groups = defaultdict(list)
    for use in uses:
        groups[name_of(use)].append(use.counts)
    return {name: _sum(group) for name, group in groups.items()}


def document_of(report: UsageReport) -> dict[str, object]:
    """usage.json."""
    return {**_summary_of(report), "rows": _rows_of(report)}


def artifact_of(report: UsageReport) -> dict[str, object]:
    return {**_summary_of(report), "rows": _rows_of(report) if len(report.uses) <= ARTIFACT_ROWS else None}


def _summary_of(report: UsageReport) -> dict[str, object]:
    return {
        "format": FORMAT,
        "time": report.time.isoformat(timespec="seconds"),
        "since": report.since.isoformat(),
        "gateways": [gateway._asdict() for gateway in report.gateways],
        "missing": report.missing,
        "total": _figures(report.total),
        "days": [{"day": day, **_figures(counts)} for day, counts in report.by_day.items()],
        "keys": [{"key": key, **_figures(counts)} for key, counts in report.by_key.items()],
        "models": [{"model": model or None, **_figures(counts)} for model, counts in report.by_model.items()],
    }


def _rows_of(report: UsageReport) -> list[dict[str, object]]:
    return [{"day": use.day, "key": use.key, "model": use.model or None, **_figures(use.counts)} for use in report.uses]


def _figures(counts: Counts) -> dict[str, object]:
    return {**counts._asdict(), "waited_seconds": round(counts.waited_seconds, 3)}


def _sum(group: Iterable[Counts]) -> Counts:
    return Counts._make(sum(column) for column in zip(Counts(), *group))


def _busiest_first(sums: Mapping[str, Counts]) -> dict[str, Counts]:
    return {
        name: sums[name] for name in sorted(sums, key=lambda name: (-sums[name].tokens, -sums[name].requests, name))
    }


def _note_of(name: str, reading: Reading) -> GatewayNote:
    return GatewayNote(name, reading.state, f"{_NOTES[reading.state].format(name)} {reading.error}".strip())
