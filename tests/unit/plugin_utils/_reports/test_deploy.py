import pytest

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base.errors import FleetError
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._engines.checkout import obtain
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._plan.endpoints import url_of
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._plan.outcome import Progress, outcome_of
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._plan.result import Plan
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._reports.deploy import (
    Row,
    after_a_failure,
    after_a_refusal,
    causes,
    is_quiet,
    rows_of,
    still_serving,
    table,
    undo_advice,
    warnings_of,
)
from unit.states import bare, fail, plan, probe, serving

URL = "http://orin.example:8080/v1"
CHANGE = {"llama_alias": "new"}
STAGED = Progress(staged=True)


def rows(planned, progress=STAGED):
    return rows_of("orin", outcome_of(planned, progress))


def answering(**changes):
    state = serving()
    state["instances"]["default"]["probe"] = probe(**changes)
    return state


def test_a_node_that_answers_shows_what_it_answered():
    assert rows(plan({}, answering(tokens_per_second=12.34))) == [
        Row("orin", "answering", "tiny", "CPU", "4096", "12.3", URL)
    ]


def test_after_a_switch_the_new_server_is_shown_where_its_weights_are():
    devices = [{"name": f"CUDA{index}", "kind": "device", "model_bytes": index} for index in (0, 1)]
    progress = Progress(staged=True, switched=True, probes={"default": probe("new", devices=devices)})
    (row,) = rows(plan(CHANGE, serving()), progress)
    assert (row.state, row.model, row.device) == ("answering", "new", "CUDA1")


@pytest.mark.parametrize(
    ("planned", "progress", "state"),
    [
        (plan(CHANGE, serving()), Progress("unreachable", staged=True), "UNREACHABLE"),
        (plan({"llama_port": "http"}, serving()), Progress(), "REFUSED"),
        (plan(CHANGE, serving()), Progress("failed", staged=True), "FAILED"),
        (plan({}, bare()), Progress(), "FAILED"),
        (plan(CHANGE, serving()), STAGED, "pending"),
        (plan({}, bare()), STAGED, "not installed"),
        (plan({}, fail(serving(), "It hangs.")), STAGED, "DOWN"),
        (plan({}, answering(busy=True, tokens_per_second=None)), STAGED, "busy"),
        (plan({}, answering(asleep=True)), STAGED, "asleep"),
    ],
)
def test_states(planned, progress, state):
    assert [row.state for row in rows(planned, progress)] == [state]


def test_instances_get_a_row_each():
    both = {"llama_instances": {"a": {}, "b": {"port": 8081}}}
    assert [row.node for row in rows(plan(both, serving(both)))] == ["orin/a", "orin/b"]


def test_a_refusal_says_that_a_server_is_serving_only_where_one_is():
    assert after_a_refusal(plan({}, bare()), False) == "Nothing was changed."
    assert after_a_refusal(plan({}, serving()), False) == "Nothing was changed, and the server is still serving."


def test_a_url_is_the_one_that_clients_use():
    assert url_of("fd00::1", "::", 8080, True) == "https://[fd00::1]:8080/v1"
    assert url_of("orin.example", "127.0.0.1", 8080, False) == "http://127.0.0.1:8080/v1"


def test_columns_line_up():
    assert table([("NODE", "STATE", "URL"), ("orin-01", "up", "")]) == "NODE     STATE  URL\norin-01  up"


def test_after_a_failure_the_table_has_the_instance_that_stayed_and_no_url_for_the_one_that_never_ran():
    state = serving()
    state["instances"]["new"] = bare()["instances"]["default"]
    planned = plan({"llama_instances": {"new": {"port": 8081}}, "llama_remove_instances": True}, state)
    found = [(row.node, row.state, row.url) for row in rows(planned, Progress("failed", staged=True))]
    assert found == [("orin/default", "answering", URL), ("orin/new", "FAILED", "")]


def test_the_lock_is_blamed_for_other_bytes_and_not_for_a_message_that_speaks_of_bytes(tmp_path):
    source = tmp_path / "llama.cpp.tar.gz"
    source.write_text("another source")
    recipe = plan({}, bare()).work["releases"][0]["spec"]["engine"]
    with pytest.raises(FleetError) as raised:
        obtain(recipe, str(source), f"sha256:{'0' * 64}", tmp_path, tmp_path / "tree")
    wrong, short = raised.value, FleetError("cc1plus: out of memory allocating 65536 bytes")
    assert "llama_update_lock" in after_a_failure(str(wrong), wrong.kind, True, False)
    assert after_a_failure(str(wrong), wrong.kind, False, False) == str(wrong)
    assert after_a_failure(str(short), short.kind, True, False) == str(short)


@pytest.mark.parametrize(
    ("progress", "survivors", "state", "context"),
    [
        (Progress("failed", staged=True), ["default"], "FAILED, old release serves", "4096"),
        (Progress("failed"), ["default"], "FAILED, old release serves", "4096"),
        (Progress("failed", staged=True), [], "FAILED, DOWN", ""),
        (Progress("failed", staged=True, uncertain=True), None, "FAILED", ""),
        (Progress(), None, "FAILED, not restarted", ""),
    ],
)
def test_a_failure_says_that_the_old_release_serves_only_if_it_has_answered_since(progress, survivors, state, context):
    outcome = outcome_of(plan(CHANGE, serving()), progress)
    (row,) = rows_of("orin", outcome, survivors, progress.staged)
    assert (row.state, row.cells[1], row.model, row.context, row.url) == ("FAILED", state, "tiny", context, URL)
    assert bool(still_serving(outcome, survivors)) == ("serves" in state)


def test_an_instance_that_the_failure_of_another_has_taken_down_is_not_shown_as_answering():
    both = {"a": {}, "b": {"port": 8081}}
    planned = plan({"llama_instances": {**both, "a": {"alias": "new"}}}, serving({"llama_instances": both}))
    outcome = outcome_of(planned, Progress("failed", staged=True))
    assert [row.cells[1] for row in rows_of("orin", outcome, ["a", "b"])] == ["FAILED, old release serves", "answering"]
    assert [row.cells[1] for row in rows_of("orin", outcome, ["a"])] == ["FAILED, old release serves", "FAILED, DOWN"]


def test_a_refused_node_shows_what_it_still_serves():
    typo = {"llama_port": "http"}
    assert rows(plan(typo, answering(tokens_per_second=12.34)), Progress()) == [
        Row("orin", "REFUSED", "tiny", "CPU", "4096", "12.3", URL, "still serving")
    ]
    for state in (bare(), fail(serving(), "It hangs.")):
        assert rows(plan(typo, state), Progress()) == [Row("orin", "REFUSED")]


def test_a_run_is_quiet_only_if_every_host_was_read_and_has_nothing_to_do():
    same = plan({}, serving())
    assert is_quiet([same], [Progress()])
    assert not is_quiet([same], [Progress(), Progress("unreachable")])
    assert not is_quiet([same, plan(CHANGE, serving())], [Progress(), Progress()])
    assert not is_quiet([same, plan({"llama_port": "http"}, serving())], [Progress(), Progress()])


def test_a_cause_is_the_first_sentence_of_a_problem():
    problems = ["Port 8080 is held by ollama.service (ollama). Choose another llama_port.", "No 1.5 GiB.\nFree some."]
    assert causes(problems) == "Port 8080 is held by ollama.service (ollama). No 1.5 GiB."


def test_the_undo_names_what_a_rollback_can_undo_and_says_that_keys_stay():
    plans = {
        "changed": plan(CHANGE, serving()),
        "first": plan({}, bare()),
        "rekeyed": plan({**CHANGE, "llama_api_key": "another-key-0123456789"}, serving()),
        "waiting": plan(CHANGE, serving()),
    }
    progress = {node: Progress(switched=True, replaced=["default"]) for node in ("changed", "first")}
    progress.update(rekeyed=Progress(switched=True), waiting=STAGED)
    _heading, command, keys = undo_advice(plans, progress, ["hosts.ini"]).splitlines()
    assert command.split()[-3:] == ["--inventory=hosts.ini", "-e", "llama_undo=changed/default"]
    assert keys.startswith("The run has changed the keys of rekeyed, which")


def test_the_undo_covers_a_node_that_was_lost_in_its_switch_and_never_an_earlier_run():
    plans = dict.fromkeys(("done", "lost"), plan(CHANGE, serving()))
    progress = {"done": Progress(switched=True, replaced=["default"]), "lost": Progress("failed", uncertain=True)}
    assert undo_advice(plans, progress, ["hosts.ini"]).endswith("llamafleet.llamacpp.rollback --inventory=hosts.ini")
    assert undo_advice(plans, {**progress, "done": STAGED}, ["hosts.ini"]) == ""


def test_an_instance_that_was_to_stop_is_shown_serving_if_its_new_sibling_has_failed():
    state = serving()
    state["instances"]["new"] = bare()["instances"]["default"]
    planned = plan({"llama_instances": {"default": {"state": "stopped"}, "new": {"port": 8081}}}, state)
    shown = rows_of("orin", outcome_of(planned, Progress("failed", staged=True)), ["default"])
    assert [row.cells[1] for row in shown] == ["FAILED, old release serves", "FAILED, not installed"]


def test_a_warning_is_given_once_for_all_its_hosts():
    both, one = Plan("", warnings=["Slow.", "Hot."]), Plan("", warnings=["Slow."])
    assert warnings_of([("a", both), ("b", one), ("a", one)]) == ["a, b: Slow.", "a: Hot."]
