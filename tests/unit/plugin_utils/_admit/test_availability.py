"""Every decision that takes a server from its clients has the same idea of who could serve them instead."""

import dataclasses

import pytest

from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._fleet.calibration import plan_calibration
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._fleet.plan import plan_fleet
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._resolve.fleet import Fleet
from unit import fleets
from unit.states import node, serving

FULL, UPGRADE = {"llama_ctx_size": "max"}, {"llama_version": "b13000"}


def without_route(gateway):
    routes = [route for route in gateway.state["routes"] if route["node"] != "b"]
    return dataclasses.replace(gateway, state=gateway.state | {"routes": routes})


def behind_a_firewall(gateway):
    statuses = {route["server"]: "DOWN" if route["node"] == "b" else "UP" for route in gateway.state["routes"]}
    return dataclasses.replace(gateway, state=gateway.state | {"statuses": statuses})


SPARES = {
    "a replica": ({}, None, True),
    "with more keys": ({"llama_api_key": ["a-key", "more"]}, None, True),
    "on loopback": ({"llama_host": "127.0.0.1"}, None, False),
    "with another key": ({"llama_api_key": "another"}, None, False),
    "with another model": ({"llama_alias": "other"}, None, False),
    "not reached": ({}, behind_a_firewall, False),
}


def fleet(settings_of_b, spoil, change_of_a=None, change=None):
    deployed = {"a": FULL, "b": FULL | settings_of_b}
    wanted = {"a": FULL | (change_of_a or {}), "b": deployed["b"]}
    nodes = {
        name: node(wanted[name] | (change or {}), serving(own, "orin-nano-jp6", gated=True), gated=True, address=name)
        for name, own in deployed.items()
    }
    gateway = fleets.gateway_of(nodes)
    return Fleet(nodes, {"gate": spoil(gateway) if spoil else gateway})


@pytest.mark.parametrize(("settings", "spoil", "is_spare"), SPARES.values(), ids=SPARES)
def test_a_calibration_a_compile_and_a_stop_agree_on_a_spare(settings, spoil, is_spare):
    assert ("a" in plan_calibration(fleet(settings, spoil)).chosen) == is_spare
    assert (not plan_fleet(fleet(settings, spoil, UPGRADE)).nodes["a"].problems) == is_spare
    if spoil is None:  # the run itself proves the gateway's routes
        steps = plan_fleet(fleet(settings, spoil, {"llama_state": "stopped"})).nodes["a"].steps
        assert any("take away the last server of tiny" in step for step in steps) != is_spare


def test_a_node_that_the_gateway_has_no_route_to_yet_is_no_spare_for_a_compile():
    assert "llama_allow_downtime" in plan_fleet(fleet({}, without_route, UPGRADE)).nodes["a"].problems[0]


def test_status_and_the_run_agree_on_two_full_boards():
    upgrade = fleet({}, None, change=UPGRADE)
    run, status = (plan_fleet(dataclasses.replace(upgrade, purpose=purpose)) for purpose in ("deploy", "inspect"))
    assert [plan.problems for plan in status.nodes.values()] == [[], []]
    assert [plan.steps for plan in status.nodes.values()] == [plan.steps for plan in run.nodes.values()]


@pytest.mark.parametrize("third", [{"llama_host": "127.0.0.1"}, {"llama_api_key": "another"}])
def test_a_batch_leaves_each_client_a_server(third):
    change = {"llama_threads": 2, "llama_serial": "100%"}
    nodes = {name: node(change, serving(gated=True), gated=True, address=name) for name in "ab"}
    nodes["c"] = node(third, serving(third, gated=True), gated=True, address="c")
    assert plan_fleet(Fleet(nodes, {"gate": fleets.gateway_of(nodes)})).rollout.hosts_of("switch") == [["a"], ["b"]]


@pytest.mark.parametrize(("absence", "stops"), [("skipped", True), ("lost", False), ("later", False)])
def test_no_server_stops_for_a_compile_behind_a_gateway_that_may_not_be_routing(absence, stops):
    unread = Fleet(fleet({}, None, UPGRADE).nodes, **{f"{absence}_gateways": ["gate"]})
    assert (not plan_fleet(unread).nodes["a"].problems) == stops


def test_the_status_of_some_nodes_shows_their_drift_though_it_leaves_out_the_gateway():
    nodes = fleet({}, None, {"llama_alias": "new"}).nodes
    plan = plan_fleet(Fleet(nodes, purpose="inspect", skipped_gateways=["gate"])).nodes["a"]
    assert (plan.problems, "for a change of --alias" in plan.drift[0]) == ([], True)
