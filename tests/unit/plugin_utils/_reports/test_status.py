import json

import pytest

from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._plan.outcome import Progress
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._reports.page import status_page
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._reports.status import budget_of
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._reports.status_text import render
from unit import states
from unit.statuses import CRASH, UNREACHABLE, alone, down, node, report, serving

TWO = {"llama_ctx_size": 4096, "llama_instances": {"default": {}, "old": {"llama_port": 8081}}}


def status(state, variables=None):
    return alone(state, variables).hosts[0]


@pytest.mark.parametrize(
    ("probe", "state"), [({}, "answering"), ({"busy": True}, "busy"), ({"asleep": True}, "asleep")]
)
def test_a_serving_node_is_healthy_and_has_nothing_to_tell(probe, state):
    host = status(serving(**probe))
    assert (host["healthy"], host["instances"][0]["state"], host["drift"]) == (True, state, [])
    assert alone(serving(**probe)).findings == []


def test_a_warning_of_nonsense_names_the_model():
    models = {"chat": states.probe("chat"), "odd": states.probe("odd", sensible=False, sense_answer="oymm")}
    (warning,) = status(serving(models_on_demand=models))["warnings"]
    assert warning.startswith("The model odd may be producing nonsense")


def test_a_crash_loop_is_unhealthy_but_no_drift():
    host = status(down())
    assert (host["healthy"], host["drift"]) == (False, [])
    assert host["instances"][0]["problem"] == CRASH


@pytest.mark.parametrize(
    ("change", "step"),
    [({"llama_parallel": 2}, "--parallel"), ({"llama_model": "new/model:Q4_0"}, "look up new/model")],
)
def test_drift_is_told_and_is_not_unhealthy(change, step):
    host = status(serving(), change)
    assert (host["healthy"], host["refusals"]) == (True, [])
    assert step in host["drift"][0]


@pytest.mark.parametrize("mistake", [{"llama_port": "http"}, {"llama_model": ""}, {"llama_prot": 1}])
def test_a_mistake_in_the_settings_does_not_hide_the_state(mistake):
    host = status(serving(), mistake)
    assert (host["healthy"], host["drift"], host["instances"][0]["state"]) == (True, None, "answering")
    assert next(iter(mistake)) in host["refusals"][0]


@pytest.mark.parametrize(
    ("instances", "variables"), [(["default"], {}), (["default"], {"llama_model": ""}), ([], {"llama_instances": "x"})]
)
def test_a_node_with_nothing_installed_is_a_row(instances, variables):
    found = alone(states.bare(instances=instances), variables)
    assert not found.hosts[0]["healthy"]
    assert "orin ABSENT" in " ".join(render(found).split())


@pytest.mark.parametrize(
    ("changes", "state", "healthy"),
    [
        ({}, "answering", True),
        ({"probe": None, "trouble": {"kind": "crashing", "message": CRASH}}, "down", False),
        ({"probe": None, "enabled": False, "active": False}, "retired", True),
    ],
)
def test_an_instance_that_left_the_inventory_counts_while_it_is_meant_to_run(changes, state, healthy):
    found = serving(TWO)
    found["instances"]["old"].update(changes)
    host = status(found, {"llama_ctx_size": 4096})
    assert (host["instances"][1]["state"], host["healthy"]) == (state, healthy)
    assert "old is not in the inventory" in host["warnings"][0]


@pytest.mark.parametrize("board", ["cpu", "spark", "nvidia"])
@pytest.mark.parametrize("variables", [{}, {"llama_parallel": 2, "llama_args": "-ctk q8_0"}, {"llama_gpu_layers": 0}])
def test_the_parts_of_a_budget_add_up_to_what_was_planned(board, variables):
    release = states.serving(variables, board)["instances"]["default"]["release"]
    assert sum(budget_of(release).values()) == sum(release["memory"].values())


def test_no_secret_is_recorded():
    secrets = {"llama_api_key": "hush-1", "llama_env": {"A": "hush-2"}, "llama_hf_token": "hush-3"}
    found = alone(serving(secrets), {**secrets, "llama_model": "https://me:hush-4@files.example/m.gguf?s=hush-5"})
    assert "files.example" in found.hosts[0]["drift"][0]
    assert "hush" not in json.dumps(found.document())


def test_nodes_that_cannot_be_read_are_rows():
    text = " ".join(render(report({"a": UNREACHABLE, "b": Progress("failed", "Missing sudo password")})).split())
    for phrase in ("a UNREACHABLE b FAILED", "Connection timed out", "add -K", "2 of 2 nodes are not healthy"):
        assert phrase in text


def test_the_report_fits_a_terminal_and_says_a_common_problem_once():
    alias = {"llama_alias": "m" * 60}
    hosts = {f"{'long-' * 20}{number}": node(serving(), alias) for number in range(3)}
    hosts |= {"well": node(serving(alias), alias), "orin": node(down("x" * 300)), "gone": UNREACHABLE}
    text = render(report(hosts))
    assert max(map(len, text.splitlines())) <= 100
    assert text.startswith("ERROR orin")
    assert text.count("site.yml would\n") == 1
    assert text.index("ERROR gone") < text.index("DRIFT long-") < text.index("NODE ")


def test_a_healthy_fleet_gets_two_tables_and_one_sentence():
    lines = render(report({name: node(serving()) for name in "abc"})).splitlines()
    assert (len(lines), lines[-1]) == (11, "All 3 nodes are healthy.")


def test_the_terminal_leaves_the_rest_of_many_problems_to_the_files():
    found = report({f"n{number}": Progress("unreachable", f"No route to n{number}") for number in range(14)})
    assert (render(found).count("ERROR"), "status.json have 4 more" in render(found)) == (10, True)
    assert render(found, is_saved=False).count("ERROR") == 14


def test_the_command_lines_are_in_the_page_and_not_in_the_terminal():
    found = alone(serving())
    for line in ("llama-server --alias tiny", "journalctl -u llamafleet@default.service"):
        assert (line in status_page(found), line in render(found)) == (True, False)


def test_the_json_keeps_its_released_keys():
    document = json.loads(json.dumps(alone(serving()).document()))
    (host,) = document["nodes"]
    assert (document["format"], document["time"], document["left_out"]) == (1, "2026-01-02T03:04:00+00:00", [])
    assert host.keys() >= {"name", "healthy", "room", "disk_free", "temperature", "power_mode"}
    assert host.keys() >= {"drift", "refusals", "warnings", "instances"}
    released = "name state problem model engine port device restarts build context tokens_per_second models"
    assert host["instances"][0].keys() >= {*released.split(), "memory_budget", "memory_used", "command", "log"}
