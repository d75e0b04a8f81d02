import pytest

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._contracts.tuning import NO_WISH
from unit.states import bare, plan, serving

TUNED = {"llama_power_mode": "30w", "llama_cpu_governor": "performance", "llama_stop_ollama": True}
AS_ASKED = {
    "applied": NO_WISH | {"power_mode": "MODE_30W", "cpu_governor": "performance", "stop_ollama": True},
    "power_modes": ["MAXN", "MODE_30W"],
    "power_mode": "MODE_30W",
    "governors": ["performance"],
    "available_governors": ["performance", "schedutil"],
    "has_jetson_clocks": False,
    "clocks_pinned": False,
    "ollama_runs": False,
    "ollama_was_on": True,
    "at_boot": True,
}


def test_a_tuned_board_has_no_work():
    assert plan(TUNED, serving() | {"tuning": AS_ASKED}).work == {}


@pytest.mark.parametrize(
    "drift",
    [{"power_mode": "MAXN"}, {"governors": ["performance", "schedutil"]}, {"ollama_runs": True}, {"at_boot": False}],
)
def test_drift_is_tuned_again_and_the_server_proved(drift):
    work = plan(TUNED, serving() | {"tuning": AS_ASKED | drift}).work
    assert work["tuning"]["request"]["wish"] == AS_ASKED["applied"]
    assert "releases" in work


def test_switching_off_undoes_it():
    assert "undo the tuning" in plan({}, serving() | {"tuning": AS_ASKED}).steps


def test_what_the_board_lacks_is_refused_with_what_it_has():
    wrong = {"llama_power_mode": 0, "llama_cpu_governor": "fast", "llama_jetson_clocks": True}
    (told,) = plan(wrong, bare(tuning=AS_ASKED)).problems
    assert all(each in told for each in ("MAXN, MODE_30W", "performance, schedutil", "no jetson_clocks"))


def test_ollama_does_not_return_to_a_port_that_a_server_holds():
    assert "Ollama would return" in plan({"llama_port": 11434}, serving() | {"tuning": AS_ASKED}).problems[0]


def test_the_role_by_itself_proves_the_servers_and_restarts_none():
    work = plan(TUNED, serving() | {"tuning": AS_ASKED | {"at_boot": False}}, roles=["tuning"]).work
    assert (set(work), work["proof"]) == ({"tuning", "proof"}, {"instances": ["default"]})
