import json
from datetime import datetime, timezone

import pytest

from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._gateway.plan import GatewayPlan
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._gateway.routes import route_to
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._plan.outcome import Progress
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._reports.page import status_page
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._reports.status import (
    budget_of,
    unread,
    with_gateway,
    without_servers,
)
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._reports.status_text import findings_of, render
from unit import fleets, states
from unit.statuses import CRASH, down, serving, status, unreachable

TWO = {"llama_ctx_size": 4096, "llama_instances": {"default": {}, "old": {"llama_port": 8081}}}


@pytest.mark.parametrize(
    ("probe", "state"), [({}, "answering"), ({"busy": True}, "busy"), ({"asleep": True}, "asleep")]
)
def test_a_serving_node_is_healthy_and_has_nothing_to_tell(probe, state):
    node = status(serving(**probe))
    assert (node["healthy"], node["instances"][0]["state"], node["drift"]) == (True, state, [])
    assert findings_of([node]) == []


def test_a_warning_of_nonsense_names_the_model():
    models = {"chat": states.probe("chat"), "odd": states.probe("odd", sensible=False, sense_answer="oymm")}
    (warning,) = status(serving(models_on_demand=models))["warnings"]
    assert warning.startswith("The model odd of the instance default may be producing nonsense")


def test_a_crash_loop_is_unhealthy_but_no_drift():
    node = status(down())
    assert (node["healthy"], node["drift"]) == (False, [])
    assert findings_of([node]) == [("error", ["orin"], CRASH)]


def test_a_stopped_unit_gets_a_fix():
    (instance,) = status(down("llamafleet@default.service is inactive.", "stopped"))["instances"]
    assert "sudo systemctl start llamafleet@default.service" in instance["problem"]


@pytest.mark.parametrize(
    ("change", "step"),
    [({"llama_parallel": 2}, "--parallel"), ({"llama_model": "new/model:Q4_0"}, "look up new/model")],
)
def test_drift_is_told_and_is_not_unhealthy(change, step):
    node = status(serving(), change)
    assert (node["healthy"], node["refusals"]) == (True, [])
    assert step in node["drift"][0]


@pytest.mark.parametrize("mistake", [{"llama_port": "http"}, {"llama_model": ""}, {"llama_prot": 1}])
def test_a_mistake_in_the_settings_does_not_hide_the_state(mistake):
    node = status(serving(), mistake)
    assert (node["healthy"], node["drift"], node["instances"][0]["state"]) == (True, None, "answering")
    assert next(iter(mistake)) in node["refusals"][0]


@pytest.mark.parametrize(
    ("instances", "variables"), [(["default"], {}), (["default"], {"llama_model": ""}), ([], {"llama_instances": "x"})]
)
def test_a_node_with_nothing_installed_is_a_row(instances, variables):
    node = status(states.bare(instances=instances), variables)
    assert not node["healthy"]
    assert "orin ABSENT" in " ".join(render([node]).split())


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
    node = status(found, {"llama_ctx_size": 4096})
    assert (node["instances"][1]["state"], node["healthy"]) == (state, healthy)
    assert "old is not in the inventory" in node["warnings"][0]


@pytest.mark.parametrize("board", ["cpu", "spark", "nvidia"])
@pytest.mark.parametrize("variables", [{}, {"llama_parallel": 2, "llama_args": "-ctk q8_0"}, {"llama_gpu_layers": 0}])
def test_the_parts_of_a_budget_add_up_to_what_was_planned(board, variables):
    release = states.serving(variables, board)["instances"]["default"]["release"]
    assert sum(budget_of(release).values()) == sum(release["memory"].values())


def test_no_secret_is_recorded():
    secrets = {"llama_api_key": "hush-1", "llama_env": {"A": "hush-2"}, "llama_hf_token": "hush-3"}
    node = status(serving(secrets), {**secrets, "llama_model": "https://me:hush-4@files.example/m.gguf?s=hush-5"})
    assert "files.example" in node["drift"][0]
    assert "hush" not in json.dumps(node)


def test_nodes_that_cannot_be_read_are_rows():
    nodes = [unreachable("a"), unread("b", Progress("failed", "Missing sudo password"))]
    text = " ".join(render(nodes).split())
    for phrase in ("a UNREACHABLE b FAILED", "Connection timed out", "add -K", "2 of 2 nodes are not healthy"):
        assert phrase in text


def test_the_report_fits_a_terminal_and_says_a_common_problem_once():
    alias = {"llama_alias": "m" * 60}
    nodes = [status(serving(), alias, f"{'long-' * 20}{number}") for number in range(3)]
    nodes += [status(serving(alias), alias), status(down("x" * 300)), unreachable("gone")]
    text = render(nodes)
    assert max(map(len, text.splitlines())) <= 100
    assert text.count("site.yml would") == 1
    assert text.index("UNREACHABLE") < text.index("ERROR") < text.index("site.yml would")


ROUTES = [route_to(name, f"{name}.example", states.ENDPOINT, is_gateway=False) for name in "ab"]


def beside_gateway(host, state):
    return with_gateway(host, fleets.gateway(state), GatewayPlan("hub"), state["routes"])


@pytest.mark.parametrize(
    ("routes", "statuses", "state", "told"),
    [
        (ROUTES, ["UP", "UP 1/2"], "routing", "The gateway is healthy"),
        (ROUTES, ["UP", "DOWN, Layer4 timeout"], "routing", "does not reach b at b.example:8080: DOWN, Layer4 timeout"),
        (ROUTES, ["DOWN", "MAINT"], "down", "It has no server for tiny"),
        (ROUTES, [], "down", "It is not running"),
        ([], [], "absent", "It is not installed"),
    ],
)
def test_a_gateway_is_a_row_of_its_host(routes, statuses, state, told):
    by_server = {route["server"]: each for route, each in zip(routes, statuses, strict=False)}
    host = beside_gateway(without_servers("hub"), {"routes": routes, "running": bool(statuses), "statuses": by_server})
    assert (host["instances"][0]["state"], host["healthy"]) == (state, state == "routing")
    for report in (render([host]), status_page([host], datetime.now(timezone.utc))):
        assert "hub/(gateway)" in report
        assert told in report


def test_a_gateway_is_not_counted_as_a_node():
    found = {"routes": ROUTES, "running": "edition", "statuses": {route["server"]: "UP" for route in ROUTES}}
    hosts = [status(serving(), name="a"), status(down(), name="b"), beside_gateway(without_servers("hub"), found)]
    assert render(hosts).endswith("1 of 2 nodes is not healthy. The gateway is healthy.")


def test_the_command_and_the_logs_are_shown():
    host = beside_gateway(status(serving()), {"routes": ROUTES, "running": "edition", "statuses": {}})
    for report in (render([host]), status_page([host], datetime.now(timezone.utc))):
        assert "Command: llama-server --alias tiny" in report
        assert "Log: journalctl -u llamafleet@default.service" in report
        assert "Log: journalctl -u llamafleet-gateway.service" in report
