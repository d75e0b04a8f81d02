import statistics

import pytest

from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._reports.bench import (
    entries_of,
    measured_in,
    note_changes,
    render,
    verdict,
)


def instance(generation=(20, 20, 20), prompt=(500, 500, 500), board="Orin", model="coder", **measurement):
    samples = [
        {"prompt_tokens_per_second": read, "generated_tokens_per_second": written, "first_token_ms": 1030}
        for read, written in zip(prompt, generation, strict=True)
    ]
    median = {key: statistics.median(sample[key] for sample in samples) for key in samples[0]}
    usual = {"build": "b1", "prompt_tokens": 512, "generated_tokens": 64, "disturbed": False, "kinds": {}}
    return {
        "model": model,
        "setup": {"board": board},
        "measurement": {**usual, "samples": samples, "median": median, **measurement},
    }


def fleet(**instances):
    return entries_of({node: {"answer": {"default": found}} for node, found in instances.items()})


@pytest.mark.parametrize(
    ("other", "state"),
    [
        (instance(generation=(16.9, 16.9, 16.9)), "slow"),
        (instance(prompt=(300, 310, 320)), "slow"),
        (instance(generation=(17, 17, 17)), "ok"),
        (instance(generation=(5, 6, 19)), "ok"),
        (instance(generation=(20, 20, 40)), "ok"),
        (instance(generation=(5, 5, 5), disturbed=True), "disturbed"),
    ],
)
def test_of_two_twins_one_is_slow_only_if_all_its_repeats_are(other, state):
    first, second = fleet(a=instance(), b=other)
    assert (first["state"], second["state"]) == ("ok", state)
    assert (first["twins"], second["twins"]) == (["b"], ["a"])


def test_a_slow_majority_is_no_excuse():
    slow = instance(generation=(10, 10, 10))
    entries = fleet(a=slow, b=slow, c=instance())
    assert [entry["state"] for entry in entries] == ["slow", "slow", "ok"]
    assert entries[0]["note"].startswith("It generates 50% slower than c.")


@pytest.mark.parametrize("difference", [{"board": "Xavier"}, {"build": "b2"}, {"prompt_tokens": 128}])
def test_only_twins_are_compared(difference):
    entries = fleet(a=instance(), b=instance(generation=(1, 1, 1), **difference))
    assert [(entry["state"], entry["twins"]) for entry in entries] == [("ok", []), ("ok", [])]


def test_the_table_has_a_row_for_everything_and_fits_a_terminal():
    instances = {"default": instance(model="qwen2.5-coder-3b-instruct"), "embed": {"model": "bge", "problem": "Down."}}
    results = {
        "orin-01.example": {"answer": instances},
        "orin-02": {"unreachable": True, "msg": "No route\r\nto host. " * 5},
        "orin-03": {"failed": True, "msg": "Missing sudo password"},
        "orin-04": {"answer": {}},
    }
    assert render(entries_of(results)).splitlines() == [
        "NODE                   STATE        MODEL           PROMPT/S  TOKENS/S  FIRST MS",
        "orin-01.example        ok           qwen2.5-cod...  500.0     20.0      1030.0",
        "orin-01.example/embed  skipped      bge",
        "orin-02                UNREACHABLE",
        "orin-03                FAILED",
        "orin-04                skipped",
        "",
        "TOKENS/S         CODE EDIT  PROSE  LONG PROMPT  ALL SLOTS",
        "orin-01.example                    500.0",
        "",
        "orin-01.example/embed: Down.",
        "orin-02: No route to host. No route to host. No route to host. No route to host.",
        "  No route to host.",
        "orin-03: Missing sudo password",
        "orin-04: It has no instance. Run site.yml.",
    ]


def measured(nodes, model="tiny", **kinds):
    found = instance(model=model)
    answer = {"default": found | {"measurement": found["measurement"] | {"kinds": kinds}}}
    return entries_of({node: {"answer": answer} for node in nodes})


def compared(now, **runs):
    note_changes(now, [x for time, results in runs.items() for x in measured_in({"time": time, "results": results})])
    return render(now).splitlines()


def test_the_change_is_from_the_latest_run_that_measured_the_same_model():
    *_, row, _, since = compared(
        measured("a", edit=60, prose=20, busy=40),
        Friday=measured("a", "other", edit=1),
        Tuesday=measured("a", edit=20, prose=25),
        Monday=measured("a", edit=2),
    )
    assert row.split() == ["a", "60.0", "(+200%)", "20.0", "(-20%)", "500.0", "(+0%)", "40.0"]
    assert since == "The changes are since the run of Tuesday."


def test_a_run_that_was_saved_without_kinds_is_still_compared():
    saved = fleet(a=instance(prompt=(250, 250, 250), model="tiny"))
    del saved[0]["measurement"]["kinds"]
    *_, row, _, since = compared(measured("a", edit=60), Monday=saved)
    assert row.split() == ["a", "60.0", "500.0", "(+100%)"]
    assert since == "The changes are since the run of Monday."


def test_nodes_that_were_last_measured_apart_each_have_their_time():
    assert compared(measured("abcd"), Friday=measured("b"), Monday=measured("abc"))[-2:] == [
        "a, c: The changes are since the run of Monday.",
        "b: The changes are since the run of Friday.",
    ]


@pytest.mark.parametrize(
    ("others", "told"),
    [
        ([], "1 of 1 measured. None could be compared with an identical server."),
        ([instance(board="Thor")], "2 of 2 measured. None could be compared with an identical server."),
        ([instance()], "2 of 2 measured. None is slower than an identical server."),
        ([instance((9, 9, 9))], "2 of 2 measured. 1 is slower than an identical server."),
        (
            [instance(), instance(board="Thor")],
            "3 of 3 measured. None of the 2 compared is slower than an identical server.",
        ),
    ],
)
def test_the_verdict_claims_only_the_comparisons_that_were_made(others, told):
    results = {f"n{number}": {"answer": {"default": found}} for number, found in enumerate([instance(), *others])}
    assert verdict(entries_of(results)) == told


def test_the_table_says_which_nodes_were_left_out():
    assert "it leaves out b, c." in render(entries_of({"a": {"answer": {"default": instance()}}}), ["b", "c"])
