import json
import re
from datetime import date, datetime, timezone

import pytest

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base.errors import FleetError
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._reports import usage
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._reports.usage import Counts, Reading
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._reports.usage_page import charted_days, usage_page
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._reports.usage_text import MOST_ROWS, render
from unit.nodes import MINIMAL, read
from unit.uses import row

NOW = datetime(2027, 1, 31, 12, tzinfo=timezone.utc)


def report(*rows, since=date(2027, 1, 25), **others):
    return usage.report_of({"gate": Reading("recording", rows), **others}, since, NOW)


def first_day(written):
    settings, reader = read({**MINIMAL, "llama_since": written})
    if reader.mistakes:
        raise FleetError(reader.mistakes[0].message)
    return usage.first_day(settings.since, NOW.date()).isoformat()


@pytest.mark.parametrize(
    ("day", "spellings"),
    [
        ("2027-01-25", [None, "", "7d", "7 D", 7, "7", '"7 days"', "1w", "last week", "the last  7 days", "6d ago"]),
        ("2027-01-18", ["2w", "2 weeks", "2w  # a comment"]),
        ("2027-01-02", ["30 days", "1 month", "2027-01-02", "2027/1/2", date(2027, 1, 2)]),
        ("2027-01-30", ["yesterday", "1 day ago"]),
        ("2027-01-31", ["today", "Today", "1d", "2027-01-31"]),
        ("0001-01-01", ["all"]),
    ],
)
def test_the_first_day_is_what_people_mean(day, spellings):
    assert [first_day(written) for written in spellings] == [day] * len(spellings)


@pytest.mark.parametrize("written", ["0d", 0, "-7d", "24h", "1m", "1.5w", "2027", "01/02/2027", "soon", True, ["7d"]])
def test_another_value_is_refused_with_examples(written):
    with pytest.raises(FleetError, match=r"llama_since is .* such as 7d or 2w"):
        first_day(written)


@pytest.mark.parametrize(("written", "reason"), [("2027-02-30", "no day of the"), ("2027-02-01", "only 2027-01-31")])
def test_a_day_that_has_not_been_is_refused(written, reason):
    with pytest.raises(FleetError, match=reason):
        first_day(written)


def test_a_run_needs_a_gateway():
    usage.require_gateways(["a", "b"], ["b"])
    with pytest.raises(FleetError, match="The inventory has no gateway"):
        usage.require_gateways([], ["node"])
    with pytest.raises(FleetError, match="--limit matches no gateway"):
        usage.require_gateways(["a"], ["node"])


def test_origins_are_summed_and_each_counts_once_with_its_largest_counts():
    other = Reading("recording", [row(requests=3, prompt_tokens=300), row(origin="b", errors=1)])
    (use,) = report(row(), other=other).uses
    assert use.counts == Counts(4, 1, 0, 400, 40, 1.0)


def test_the_table_has_the_busiest_key_and_model_first():
    rows = [row(), row(day="2027-01-30"), row(key="bob", model="chat", prompt_tokens=5000, cancelled=1)]
    rows.append(row(key="unknown", model="", errors=1, prompt_tokens=0, generated_tokens=0, waited_seconds=0))
    assert render(report(*rows)).splitlines() == [
        "KEY      REQUESTS  ERRORS  CANCELLED  PROMPT TOKENS  GENERATED TOKENS  MEAN WAIT",
        "bob             1       0          1          5,000                20      0.5 s",
        "alice           2       0          0            200                40      0.5 s",
        "unknown         1       1          0              0                 0      0.0 s",
        "",
        "MODEL       REQUESTS  ERRORS  CANCELLED  PROMPT TOKENS  GENERATED TOKENS  MEAN WAIT",
        "chat               1       0          1          5,000                20      0.5 s",
        "coder              2       0          0            200                40      0.5 s",
        "(no model)         1       1          0              0                 0      0.0 s",
        "",
        "4 requests and 5,260 tokens since 2027-01-25. Days are in UTC.",
    ]


def test_a_long_table_is_cut_only_if_the_files_have_the_rest():
    many = report(*(row(key=f"key-{number}") for number in range(MOST_ROWS + 2)))
    assert (render(many).count("key-"), render(many, is_saved=False).count("key-")) == (MOST_ROWS, MOST_ROWS + 2)
    assert "have 2 more" in render(many)


def test_the_json_has_rows_by_day_key_and_model():
    document = json.loads(
        json.dumps(usage.document_of(report(row(), row(origin="b"), row(day="2027-01-30", model=""))))
    )
    assert (document["format"], document["since"], document["missing"]) == (1, "2027-01-25", [])
    assert [(x["day"], x["key"], x["model"], x["requests"]) for x in document["rows"]] == [
        ("2027-01-30", "alice", None, 1),
        ("2027-01-31", "alice", "coder", 2),
    ]
    assert document["keys"] == [{"key": "alice", **document["total"]}]
    assert document["total"] == Counts(3, 0, 0, 300, 60, 1.5)._asdict()


def test_a_large_artifact_has_only_the_sums(monkeypatch):
    monkeypatch.setattr(usage, "ARTIFACT_ROWS", 1)
    small, large = report(row()), report(row(), row(key="bob"))
    assert usage.artifact_of(small) == usage.document_of(small)
    assert usage.artifact_of(large) == {**usage.document_of(large), "rows": None}


@pytest.mark.parametrize(
    ("reading", "sentence", "missing"),
    [
        (
            Reading("unread", error="No route."),
            "far could not be read, so its use is missing from the sums. No",
            ["far"],
        ),
        (Reading("left_out"), "--limit leaves out far, so its use is missing from the sums.", ["far"]),
        (Reading("earlier_release"), "far has the gateway of an earlier release, which records no use.", []),
        (Reading("not_installed"), "far has no gateway yet", []),
    ],
)
def test_every_form_names_a_gateway_without_a_record(reading, sentence, missing):
    partial = report(row(), far=reading)
    document = usage.document_of(partial)
    assert all(sentence in text for text in (render(partial), usage_page(partial), json.dumps(document)))
    assert document["missing"] == missing


def test_no_use_is_told_apart_from_no_record():
    unread = usage.report_of({"gate": Reading("unread")}, date.min, NOW)
    for form in (render, usage_page):
        assert "No request is recorded since 2027-01-25." in form(report())
        assert "No record of use was read." in form(unread)


def test_the_page_escapes_names_and_loads_nothing():
    awkward = '"><script src=x></script>{{ 7 * 7 }}'
    page = usage_page(report(row(key=awkward, model=awkward), **{awkward: Reading("unread", error=awkward)}))
    assert not re.search(r"<(script|link|img)|url\(", page)
    assert "&#34;&gt;&lt;script src=x&gt;&lt;/script&gt;{{ 7 * 7 }}" in page


def test_a_chart_stacks_the_busiest_keys_and_all_others():
    page = usage_page(report(*(row(key=key, prompt_tokens=80) for key in "abcdef"), row(day="2027-01-30", key="a")))
    by_key = page.partition("Tokens by key")[2].partition("Tokens by model")[0]
    assert re.findall(r'height: (\d+)\S+ \S+ \S+ title="2027-01-(\d+), ([\w ]+)', by_key) == [
        ("20", "30", "a"),
        *(("16", "31", key) for key in "abcd"),
        ("33", "31", "all others"),
    ]


def test_the_charts_show_idle_days_and_stay_bounded():
    assert len(charted_days(report(row()))) == 7
    assert charted_days(report(row(day="2027-01-30"), since=date.min)) == ["2027-01-30", "2027-01-31"]
    assert len(charted_days(report(row(day="1970-01-01"), row(day="2099-01-01"), since=date.min))) == 402
