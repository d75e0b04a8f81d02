"""The use of a fleet in words: what the terminal and the page both show."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import date

from .deploy import table
from .status_text import some_of
from .usage import Counts, UsageReport

MOST_ROWS = 30  # in the terminal, if the files have the rest
HEADINGS = ("Requests", "Errors", "Cancelled", "Prompt tokens", "Generated tokens", "Mean wait")
NO_MODEL = "(no model)"


def verdict(report: UsageReport) -> str:
    total = report.total
    if not any(gateway.state == "recording" for gateway in report.gateways) and not total.requests:
        return "No record of use was read."
    period = "in all" if report.since == date.min else f"since {report.since}"
    if not total.requests:
        return "No request is recorded." if report.since == date.min else f"No request is recorded {period}."
    return f"{_counted(total.requests, 'request')} and {_counted(total.tokens, 'token')} {period}."


def what_is_missing(report: UsageReport) -> str:
    return f"The sums lack {some_of(report.missing, 3)}." if report.missing else ""


def cells_of(counts: Counts) -> list[str]:
    """Under HEADINGS."""
    numbers = (counts.requests, counts.errors, counts.cancelled, counts.prompt_tokens, counts.generated_tokens)
    return [*(f"{number:,}" for number in numbers), f"{counts.waited_seconds / max(counts.requests, 1):.1f} s"]


def render(report: UsageReport, is_saved: bool = True) -> str:
    parts = []
    if report.uses:
        parts += [_table("KEY", report.by_key, is_saved), _table("MODEL", report.by_model, is_saved)]
    parts += [gateway.note for gateway in report.gateways if gateway.note]
    parts.append(f"{verdict(report)} Days are in UTC. {what_is_missing(report)}".strip())
    return "\n\n".join(parts)


def _table(heading: str, sums: Mapping[str, Counts], is_saved: bool) -> str:
    names = list(sums)[:MOST_ROWS] if is_saved else list(sums)
    rows = [[heading, *map(str.upper, HEADINGS)], *([name or NO_MODEL, *cells_of(sums[name])] for name in names)]
    widths = [max(map(len, column)) for column in zip(*rows)]
    text = table([[name, *map(str.rjust, figures, widths[1:])] for name, *figures in rows])
    rest = len(sums) - len(names)
    return f"{text}\nusage.html and usage.json have {rest} more." if rest else text


def _counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
