import dataclasses

import pytest

from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._fleet.plan import plan_fleet
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._gateway.routes import route_to
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._plan.outcome import Progress, outcome_of
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._resolve.fleet import Fleet
from unit.fleets import gateway, running_gateway
from unit.states import ENDPOINT, bare, node, serving

NAMES = ("a", "b")


def read(name, variables=None):
    return node(variables, serving(gated=True), gated=True, address=name)


def fleet(variables=None, **changes):
    routes = plan_fleet(Fleet({x: read(x) for x in NAMES}, {"gate": gateway(nodes=NAMES)})).gateways["gate"].routes
    parts = {
        "nodes": {x: read(x, (variables or {}).get(x)) for x in NAMES},
        "gateways": {"gate": running_gateway(routes, NAMES)},
    }
    return Fleet(**parts | changes)


def routed(plan):
    return sorted((route["node"], route["model"]) for route in plan.gateways["gate"].routes)


def test_a_fleet_that_is_as_it_should_be_has_no_steps():
    plan = plan_fleet(fleet())
    assert (
        [each.steps for each in (*plan.nodes.values(), *plan.gateways.values())],
        plan.rollout.hosts_of("switch"),
    ) == (
        [[], [], []],
        [],
    )


def test_one_plan_has_the_work_the_batches_and_the_routes():
    plan = plan_fleet(fleet({name: {"llama_alias": "new"} for name in NAMES}))
    assert (plan.rollout.hosts_of("switch"), routed(plan)) == ([["a"], ["b"]], [("a", "new"), ("b", "new")])


def test_a_mistake_fails_that_node_alone_and_it_keeps_its_route():
    plan = plan_fleet(fleet({"a": {"llama_alias": "new", "llama_model": "typo"}, "b": {"llama_alias": "new"}}))
    assert [bool(each.problems) for each in (*plan.nodes.values(), *plan.gateways.values())] == [True, False, False]
    assert (plan.rollout.hosts_of("switch"), routed(plan)) == ([["b"]], [("a", "tiny"), ("b", "new")])


def test_a_node_that_was_not_read_keeps_its_route():
    plan = plan_fleet(fleet(nodes={"a": read("a")}))
    assert (routed(plan), plan.gateways["gate"].steps) == ([("a", "tiny"), ("b", "tiny")], [])


def test_a_new_gateway_by_itself_routes_as_the_inventory_says():
    new = dataclasses.replace(gateway(nodes=NAMES), listed=[route_to("a", "a", ENDPOINT, is_gateway=False)])
    assert routed(plan_fleet(Fleet({}, {"gate": new}))) == [("a", "tiny")]


@pytest.mark.parametrize(
    ("change", "held"),
    [
        ({"llama_parallel": 2}, False),
        ({"llama_api_key": ["b", "a-key"]}, False),
        ({"llama_port": 8081}, True),
        ({"llama_alias": "x"}, True),
    ],
)
def test_without_its_gateway_a_node_makes_only_changes_that_keep_its_route(change, held):
    both = fleet({"a": change, "b": {"llama_threads": 2}}).nodes
    refused = gateway({"haproxy": [2, 0]}, nodes=NAMES)
    for plan in map(plan_fleet, [Fleet(both, lost_gateways=["gate"]), Fleet(both, {"gate": refused})]):
        assert ("gateway gate" in "".join(plan.nodes["a"].problems), plan.rollout.hosts_of("switch")[-1]) == (
            held,
            ["b"],
        )


def test_a_later_batch_of_a_users_play_takes_the_engine_of_an_earlier_one():
    earlier = plan_fleet(Fleet({"a": node({}, serving())})).stores
    plan = plan_fleet(Fleet({"b": node({}, bare(), found=False)}, earlier_stores=earlier)).nodes["b"]
    assert ("copy llama.cpp v1.1.0 for cpu from a" in plan.steps, plan.unresolved) == (True, [])


def test_until_it_has_switched_a_node_has_both_its_endpoints():
    plan = plan_fleet(fleet({"a": {"llama_alias": "new"}})).nodes["a"]
    stages = [Progress(), Progress(staged=True), Progress(staged=True, switched=True)]
    assert [[x.alias for x in outcome_of(plan, each).endpoints] for each in stages] == [
        ["tiny"],
        ["new", "tiny"],
        ["new"],
    ]


def test_a_node_that_has_left_the_inventory_loses_its_route_with_a_warning():
    left = dataclasses.replace(fleet().gateways["gate"], nodes=["a"])
    plan = plan_fleet(Fleet({"a": read("a")}, {"gate": left}))
    assert routed(plan) == [("a", "tiny")]
    assert "b has left the inventory" in plan.gateways["gate"].warnings[0]


def test_servers_of_different_kinds_do_not_share_a_name():
    plan = plan_fleet(fleet({"a": {"llama_args": "--embeddings"}}))
    assert ("both are named tiny" in plan.nodes["a"].problems[0], plan.nodes["b"].problems) == (True, [])


def moving(successor, **changes):
    """The model `rare` leaves a, and b has these settings."""
    nodes = {"a": node({}, serving({"llama_alias": "rare"}, gated=True), gated=True, address="a")}
    return plan_fleet(fleet(nodes=nodes | ({"b": read("b", successor)} if successor else {}), **changes))


@pytest.mark.parametrize(
    ("successor", "changes", "why"),
    [
        ({"llama_alias": "rare", "llama_ctx_size": "banana"}, {}, "is refused"),
        ({"llama_alias": "rare", "llama_model": "typo"}, {}, "is refused"),
        (None, {"unread_models": {"b": ["rare"]}}, "this run has not read"),
    ],
)
def test_a_model_stays_on_its_last_node_while_its_new_one_does_not_change(successor, changes, why):
    plan = moving(successor, **changes)
    (problem,) = plan.nodes["a"].problems
    assert f"last node of rare. That is to move to b, which {why}" in problem
    assert (routed(plan), plan.rollout.hosts_of("switch")) == ([("a", "rare"), ("b", "tiny")], [])


def test_a_model_that_leaves_the_inventory_goes():
    plan = moving({"llama_ctx_size": "banana"})
    assert (plan.nodes["a"].problems, routed(plan)) == ([], [("a", "tiny"), ("b", "tiny")])


@pytest.mark.parametrize("absence", ["skipped_gateways", "lost_gateways"])
def test_a_change_of_a_nodes_keys_warns_that_the_gateway_stays_as_it_is(absence):
    state = serving({"llama_api_key": ["new", "old"]}, gated=True)
    read = node({"llama_api_key": ["3rd", "new", "old"]}, state, gated=True)
    plan = plan_fleet(Fleet({"a": read}, **{absence: ["gate"]})).nodes["a"]
    assert (plan.problems, "--tags gateway" in plan.warnings[-1]) == ([], True)
