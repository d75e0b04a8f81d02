import itertools

import pytest

from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._schedule.batches import Duties, Order, order_of


def batches(serving, switching, sizes):
    return order_of(
        {node: Duties(set(models), set(models)) for node, models in serving.items()}, switching, sizes, {}
    ).batches


@pytest.mark.parametrize(
    ("count", "sizes", "lengths"),
    [
        (0, [], []),
        (1, ["1", "25%"], [1]),
        (3, ["1", "25%"], [1, 1, 1]),
        (12, ["1", "25%"], [1, 3, 3, 3, 2]),
        (6, ["1", "2", "3"], [1, 2, 3]),
        (4, ["100%"], [3, 1]),
    ],
)
def test_sizes_follow_serial(count, sizes, lengths):
    nodes = [f"n{index}" for index in range(count)]
    found = batches({node: ["m"] for node in nodes}, nodes, sizes)
    assert [len(batch) for batch in found] == lengths
    assert list(itertools.chain(*found)) == nodes


def test_nodes_that_serve_nothing_go_first_and_together():
    assert batches({"a": ["m"], "b": [], "c": [], "d": []}, ["a", "b", "c"], ["1"]) == [["b", "c"], ["a"]]


def test_a_node_that_stays_as_it_is_keeps_its_model_served():
    assert batches({"a": ["m"], "b": ["m"], "c": ["m"]}, ["a", "b"], ["100%"]) == [["a", "b"]]


def test_in_any_small_fleet_each_node_switches_once_and_no_shared_model_goes_dark():
    for models in itertools.product([[], ["x"], ["y"], ["x", "y"], ["x", "x"]], repeat=4):
        serving = dict(zip("abcd", models, strict=True))
        found = batches(serving, list(serving), ["100%"])
        assert sorted(itertools.chain(*found)) == list(serving)
        for model, batch in itertools.product("xy", found):
            holders = {node for node in serving if model in serving[node]}
            assert len(holders) < 2 or holders - set(batch)


def test_a_model_starts_on_its_new_node_before_it_stops_on_its_old_one():
    moves = {"a": Duties({"x"}, {"z"}), "b": Duties({"y"}, {"x"})}
    assert order_of(moves, ["a", "b"], ["100%"], {}) == Order([["b"], ["a"]], {"a": {"x": ["b"]}}, {})


def test_two_nodes_that_swap_their_models_leave_one_gap():
    swap = {"a": Duties({"x"}, {"y"}), "b": Duties({"y"}, {"x"})}
    assert order_of(swap, ["a", "b"], ["100%"], {}) == Order([["a"], ["b"]], {"b": {"y": ["a"]}}, {"a": ["x"]})


def test_a_node_restarts_before_its_replica_gives_the_model_up():
    fleet = {"a": Duties({"x"}, set()), "b": Duties({"x"}, {"x"})}
    assert order_of(fleet, ["a", "b"], ["100%"], {}).batches == [["b"], ["a"]]
    fleet["b"] = Duties({"y"}, {"y"})
    assert order_of(fleet, ["a", "b"], ["1"], {}).batches == [["a"], ["b"]]


def test_a_node_that_waits_for_another_is_in_a_later_batch_even_if_it_serves_nothing():
    fleet = {"head": Duties(set(), {"x"}), "worker": Duties({"y"}, {"y"}), "new": Duties(set(), {"z"})}
    assert order_of(fleet, list(fleet), ["1"], {"head": ["worker"]}).batches == [["new"], ["worker"], ["head"]]
