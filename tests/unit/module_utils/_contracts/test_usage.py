import contextlib
import sqlite3
from datetime import date, timedelta

import pytest

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base.errors import FleetError
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._contracts import usage
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._contracts.usage_exchange import packed, unpacked
from unit.uses import row

TODAY = date(2027, 1, 31)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "usage.sqlite"


def days_in(path):
    return sorted({each.day for each in usage.read_rows(path)})


def test_a_missing_record_has_no_rows_and_is_not_made_by_a_read(path):
    assert (usage.read_rows(path), path.exists()) == ([], False)


def test_counts_are_added_under_the_records_own_origin(path):
    usage.add_rows(path, [row()])
    usage.add_rows(path, [row(origin="b", errors=1), row(key="bob")])
    alice, bob = usage.read_rows(path)
    assert alice[4:] == (2, 1, 0, 200, 40, 1.0)
    assert bob.origin == alice.origin not in ("a", "b")


def test_a_read_begins_with_its_first_day(path):
    usage.take_rows(path, [row(day="2027-01-29"), row(day="2027-01-30"), row()])
    assert usage.read_rows(path, "2027-01-30") == [row(day="2027-01-30"), row()]


def test_handing_over_twice_changes_nothing_and_the_later_counts_win(path):
    usage.add_rows(path, [row()])
    (own,) = usage.read_rows(path)
    for requests in (3, 3, 5, 3):
        usage.take_rows(path, [row(requests=requests)])
    assert set(usage.read_rows(path)) == {own, row(requests=5)}


def test_rows_that_come_back_to_their_origin_count_once(path, tmp_path):
    usage.add_rows(path, [row()])
    usage.take_rows(tmp_path / "other", usage.read_rows(path))
    usage.add_rows(path, [row()])
    usage.take_rows(path, usage.read_rows(tmp_path / "other"))
    assert [each.requests for each in usage.read_rows(path)] == [2]


def test_pruning_keeps_the_newest_days(path):
    days = [(TODAY - timedelta(days=back)).isoformat() for back in range(usage.KEPT_DAYS + 3)]
    usage.take_rows(path, [row(day=day) for day in days])
    usage.prune_rows(path, TODAY)
    assert days_in(path) == sorted(days[: usage.KEPT_DAYS])


@pytest.mark.parametrize("today", [TODAY, date(1970, 1, 1), date(2099, 1, 1)])
def test_a_young_record_loses_nothing_whatever_the_clock_says(path, today):
    usage.take_rows(path, [row()])
    usage.prune_rows(path, today)
    assert usage.read_rows(path) == [row()]


def test_too_many_rows_cost_the_oldest_whole_days(path, monkeypatch):
    monkeypatch.setattr(usage, "KEPT_ROWS", 5)
    usage.take_rows(path, [row(day=f"2027-01-{day}", key=key) for day in (28, 29, 30, 31) for key in "ab"])
    usage.prune_rows(path, TODAY)
    assert days_in(path) == ["2027-01-30", "2027-01-31"]


def test_a_newer_format_is_refused_and_left_as_it_is(path):
    usage.add_rows(path, [row()])
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA user_version = 2")
    before = path.read_bytes()
    attempts = {usage.read_rows: "", usage.add_rows: [row()], usage.take_rows: [row()], usage.prune_rows: TODAY}
    for function, argument in attempts.items():
        with pytest.raises(FleetError, match="newer"):
            function(path, argument)
    assert path.read_bytes() == before


def test_a_damaged_record_is_named(path):
    path.write_text("not a database" * 100)
    with pytest.raises(FleetError, match=str(path)):
        usage.read_rows(path)


@pytest.mark.parametrize("rows", [[], [row(key='é "{{ 7 }}"', model=""), row(prompt_tokens=2**60)]])
def test_rows_are_the_same_after_packing(rows):
    assert unpacked(packed(rows)) == rows
