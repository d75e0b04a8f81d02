"""usage.html: charts by day, and the tables."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from typing import NamedTuple

from ...module_utils._contracts.usage import KEPT_DAYS
from .page import Notice, render_page
from .usage import Counts, UsageReport, Use, summed
from .usage_text import HEADINGS, NO_MODEL, cells_of, verdict, what_is_missing

COLOURS = ("weights", "context", "buffers", "caches")  # the template's variables
WHOLE_DAYS = 31  # a longer period is charted from its first use


class Series(NamedTuple):
    name: str
    colour: str
    by_day: Mapping[str, int]


class DayChart(NamedTuple):
    title: str
    series: Sequence[Series]  # stacked from the bottom
    totals: Mapping[str, int]  # for each day that it shows


def usage_page(report: UsageReport) -> str:
    days = charted_days(report)
    charts = [
        _chart("Requests", _outcomes(report.by_day), days),
        _chart("Tokens by key", _tokens(report.uses, list(report.by_key), lambda use: use.key), days),
        _chart("Tokens by model", _tokens(report.uses, list(report.by_model), lambda use: use.model), days),
    ]
    notices = [
        Notice("error" if gateway.state == "unread" else "warning", [gateway.name], gateway.note)
        for gateway in report.gateways
        if gateway.note
    ]
    sums = {"key": report.by_key, "model": report.by_model, "day": dict(reversed(list(report.by_day.items())))}
    return render_page(
        "usage.html.j2",
        title="Fleet usage",
        time=report.time,
        verdict=verdict(report),
        tone="error" if any(notice.level == "error" for notice in notices) else "warning" if notices else "good",
        remarks=[what_is_missing(report)],
        notices=notices,
        charts=(),
        day_charts=[chart for chart in charts if chart.series],
        headings=HEADINGS,
        tables={
            subject: [(name or NO_MODEL, cells_of(counts)) for name, counts in own.items()]
            for subject, own in sums.items()
            if own
        },
    )


def charted_days(report: UsageReport) -> list[str]:
    """With the days that had no use, and any that a gateway with a wrong clock has recorded."""
    today = report.time.date()
    length = min((today - report.since).days + 1, KEPT_DAYS)
    calendar = [(today - timedelta(days=back)).isoformat() for back in range(length)]
    first_use = min(report.by_day, default=today.isoformat())
    return sorted({*report.by_day, *(day for day in calendar if length <= WHOLE_DAYS or day >= first_use)})


def _chart(title: str, series: Sequence[Series], days: Sequence[str]) -> DayChart:
    shown = [each for each in series if any(each.by_day.values())]
    return DayChart(title, shown, {day: sum(each.by_day.get(day, 0) for each in shown) for day in days})


def _outcomes(by_day: Mapping[str, Counts]) -> list[Series]:
    answered = {day: counts.requests - counts.errors - counts.cancelled for day, counts in by_day.items()}
    return [
        Series("answered", COLOURS[0], answered),
        Series("cancelled", COLOURS[2], {day: counts.cancelled for day, counts in by_day.items()}),
        Series("errors", "error", {day: counts.errors for day, counts in by_day.items()}),
    ]


def _tokens(uses: Sequence[Use], names: Sequence[str], name_of: Callable[[Use], str]) -> list[Series]:
    """The first names have a colour each, and the others share one."""

    def by_day(own: Sequence[Use]) -> dict[str, int]:
        return {day: counts.tokens for day, counts in summed(own, lambda use: use.day).items()}

    colours = dict(zip(names, COLOURS))
    series = [
        Series(name or NO_MODEL, colour, by_day([use for use in uses if name_of(use) == name]))
        for name, colour in colours.items()
    ]
    return [*series, Series("all others", "faint", by_day([use for use in uses if name_of(use) not in colours]))]
