"""A gateway's record of use, in SQLite. It holds names from the inventory and numbers, and no text of a client's."""

from __future__ import annotations

import contextlib
import datetime
import secrets
from pathlib import Path
from typing import Any, Iterable, Iterator, NamedTuple

from .._base.errors import FleetError

USAGE = Path("/var/lib/llamafleet-usage/usage.sqlite")
KEPT_DAYS = 400
KEPT_ROWS = 500_000
_FORMAT = 1


class UsageRow(NamedTuple):
    day: str  # in UTC, as 2027-01-31
    key: str  # its name, or unnamed, anonymous or unknown
    model: str  # empty if the request was for none
    origin: str  # the record that counted it. A row that was handed to another gateway keeps this, and counts once
    requests: int
    errors: int  # of those requests, the ones with a status from 400, or that a server cut short
    cancelled: int  # and the ones whose client left. Their tokens are mostly unknown
    prompt_tokens: int
    generated_tokens: int
    waited_seconds: float


_IDENTITY, COUNTS = UsageRow._fields[:4], UsageRow._fields[4:]


def add_rows(path: Path, rows: Iterable[UsageRow]) -> None:
    """Add to this record's own counts, whatever origin the rows name."""
    with _opened(path) as database:
        (origin,) = database.execute("SELECT name FROM origin").fetchone()
        _upsert(database, [row._replace(origin=origin) for row in rows], "{0} + excluded.{0}")


def take_rows(path: Path, rows: Iterable[UsageRow]) -> None:
    """Keep another record's rows. Doing so twice changes nothing."""
    with _opened(path) as database:
        _upsert(database, rows, "max({0}, excluded.{0})")


def prune_rows(path: Path, today: datetime.date) -> None:
    with _opened(path) as database:
        # By the days that it holds, as a board without a battery may start with any date.
        newest = "SELECT DISTINCT day FROM usage WHERE day <= ? ORDER BY day DESC LIMIT 1 OFFSET ?"
        # Not as a subquery, in which SQLite 3.40 gives the oldest day if there are fewer than the offset.
        if too_old := database.execute(newest, [today.isoformat(), KEPT_DAYS]).fetchone():
            database.execute("DELETE FROM usage WHERE day <= ?", too_old)
        beyond = "SELECT day FROM usage ORDER BY day DESC LIMIT 1 OFFSET ?"
        database.execute(f"DELETE FROM usage WHERE day <= ({beyond})", [KEPT_ROWS])


def read_rows(path: Path, since: str = "") -> list[UsageRow]:
    if not path.exists():
        return []
    with _opened(path) as database:
        return [UsageRow(*row) for row in database.execute("SELECT * FROM usage WHERE day >= ?", [since])]


def _upsert(database: Any, rows: Iterable[UsageRow], combined: str) -> None:
    places = ", ".join("?" * len(UsageRow._fields))
    changes = ", ".join(f"{name} = {combined.format(name)}" for name in COUNTS)
    statement = f"INSERT INTO usage VALUES ({places}) ON CONFLICT ({', '.join(_IDENTITY)}) DO UPDATE SET {changes}"
    database.executemany(statement, rows)


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Any]:
    """As one transaction."""
    import sqlite3  # slow, and few runs need it

    try:
        database = sqlite3.connect(path, timeout=10)
        with contextlib.closing(database), database:
            (version,) = database.execute("PRAGMA user_version").fetchone()
            if version > _FORMAT:
                raise FleetError(f"{path} was written by a newer llamafleet.llamacpp. Upgrade the collection.")
            if not version:
                _create(database)
            yield database
    except sqlite3.Error as error:
        raise FleetError(f"Cannot use the record of usage, {path}: {error}.") from None


def _create(database: Any) -> None:
    columns, identity = ", ".join(UsageRow._fields), ", ".join(_IDENTITY)
    database.execute("BEGIN IMMEDIATE")
    database.execute(f"CREATE TABLE IF NOT EXISTS usage ({columns}, PRIMARY KEY ({identity})) WITHOUT ROWID")
    database.execute("CREATE TABLE IF NOT EXISTS origin (name)")
    database.execute("INSERT INTO origin SELECT ? WHERE NOT EXISTS (SELECT * FROM origin)", [secrets.token_hex(8)])
    database.execute(f"PRAGMA user_version = {_FORMAT}")
