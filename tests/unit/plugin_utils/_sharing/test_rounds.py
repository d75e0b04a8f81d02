from collections import Counter

import pytest

from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._fleet.plan import plan_fleet
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._resolve.fleet import Fleet
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._sharing.rounds import FAN_OUT, Supplier, assign
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._sharing.store import gained, learn_checksums
from unit.states import bare, plan, resolution, serving
from unit.states import node as read


def store(holds="", needs="", rank=0, missed=(), failed=False, blocked=False):
    want = {"kind": "model", "needs": needs.split(), "rank": [rank]}
    return {
        "holds": {need: need for need in holds.split()},
        "wants": [want] if needs else [],
        "missed": [(needs, giver, blocked) for giver in missed],
        "fetching": [needs] if failed else [],
    }


def ways(stores, gone=""):
    return {node: route.node or route.way for node, route in assign(stores, set(stores) - set(gone), "model").items()}


@pytest.mark.parametrize(("size", "rounds"), [(1, 1), (5, 2), (25, 3), (30, 4), (1000, 6)])
def test_a_fleet_goes_to_the_origin_once(size, rounds):
    stores, taken = {f"n{i}": store(needs="m") for i in range(size)}, Counter()
    for _ in range(rounds):
        routes = assign(stores, stores, "model")
        assert max(Counter(x.node for x in routes.values() if x.node).values(), default=0) <= FAN_OUT
        for node, route in routes.items():
            taken[route.way] += 1
            if route.way != "later":
                assert route.way == "origin" or stores[route.node]["holds"]
                stores[node] = store(holds="m")
    assert (taken["origin"], taken["neighbour"]) == (1, size - 1)


def test_each_model_has_its_own_first_node_and_a_projector_comes_with_its_model():
    stores = {"a": store(needs="m", rank=1), "b": store(needs="m p", rank=2), "c": store(needs="other", rank=1)}
    assert ways(stores) == {"a": "later", "b": "origin", "c": "origin"}


def test_a_node_that_dropped_out_neither_gives_nor_is_waited_for():
    stores = {"a": store(holds="m"), "b": store(needs="m"), "c": store(needs="m"), "d": store(needs="m")}
    assert ways(stores, gone="ab") == {"c": "origin", "d": "later"}


def test_a_giver_that_was_missed_is_asked_by_nobody():
    stores = {"a": store(holds="m"), "b": store(holds="m"), "c": store(needs="m", missed="a"), "d": store(needs="m")}
    assert ways(stores) == {"c": "b", "d": "b"}


def test_behind_firewalls_all_go_to_the_origin_at_once():
    stores = {"a": store(holds="m"), "b": store(needs="m", missed="a", blocked=True), "c": store(needs="m")}
    assert ways(stores) == {"b": "origin", "c": "origin"}


def test_when_the_only_giver_dies_or_is_damaged_one_node_takes_its_place():
    stores = {"a": store(holds="m"), "b": store(needs="m", missed="a"), "c": store(needs="m", missed="a")}
    assert ways(stores) == {"b": "origin", "c": "later"}


def test_a_node_is_not_its_own_giver():
    assert ways({"a": store(holds="m p", needs="m")}) == {"a": "origin"}


def test_a_node_that_only_took_its_engine_can_repair_it():
    state = serving() | {"packages": "libgomp1 libssl3"}
    work = plan({"llama_verify": True}, state).work
    assert "packages" not in work
    for (want,) in (work["engines"], work["models"]):
        assert (want["request"]["only_verify"], want["needs"], want["packages"]) == (True, [], [])
        assert want["repair"]["needs"]
    assert "g++" in work["engines"][0]["repair"]["packages"]


def test_a_node_tries_two_neighbours():
    stores = {**{name: store(holds="m") for name in "abc"}, "d": store(needs="m", missed="ab")}
    assert ways(stores) == {"d": "origin"}


def test_what_failed_on_two_nodes_is_not_tried_on_a_third():
    stores = {"a": store(needs="m", failed=True), "b": store(needs="m"), "c": store(needs="m")}
    assert ways(stores, gone="a") == {"b": "origin", "c": "later"}
    stores["b"] = store(needs="m", failed=True)
    assert assign(stores, "c", "model") == {"c": Supplier("nowhere", "a and b")}


def planned_together(states, variables=None):
    found = resolution(projector_size=10**6)
    return plan_fleet(Fleet({name: read(variables, state, found) for name, state in states.items()})).nodes


def compilers(plans):
    return [node for node, each in plans.items() if "g++" in each.work.get("packages", [])]


def test_one_node_of_each_class_compiles_and_the_others_need_no_compiler():
    boards = {"a": "orin-nano-jp6", "b": "cpu", "c": "orin-nano-jp6", "d": "cpu"}
    plans = planned_together({node: bare(board) for node, board in boards.items()})
    assert compilers(plans) == ["a", "b"]
    assert "copy llama.cpp v1.1.0 for cuda from a" in plans["c"].steps
    assert "g++" in plans["c"].work["engines"][0]["packages"]


def test_with_sharing_off_each_compiles_and_fetches():
    plans = planned_together({"a": bare(), "b": bare()}, {"llama_share": False})
    assert compilers(plans) == ["a", "b"]
    assert [want["needs"] for kind in ("engines", "models") for want in plans["b"].work[kind]] == [[], []]


def test_a_node_with_no_room_for_a_compile_takes_the_result():
    tight = bare()
    tight["hardware"] = tight["hardware"] | {"memory": tight["hardware"]["memory"] | {"available": 2**20}}
    assert "Compiling llama.cpp needs" in plan({}, tight).problems[0]
    plans = planned_together({"a": tight, "b": bare()})
    assert (compilers(plans), plans["a"].problems) == (["b"], [])


def test_a_compile_that_is_running_is_joined():
    assert compilers(planned_together({"a": bare(), "b": bare(compiling=True)})) == ["b"]


def revision(checksum):
    found = resolution()
    found["files"][0]["sha256"] = checksum
    return found


def test_a_new_node_takes_the_engine_and_the_revision_that_most_have():
    states = {node: serving(found=revision(checksum)) for node, checksum in zip("abc", "122", strict=True)}
    plans = planned_together({"new": bare(), **states})
    assert compilers(plans) == []
    assert plans["new"].work["models"][0]["needs"] == ["2"]
    assert plans["a"].work == {}


def test_a_file_on_the_node_is_not_taken_for_a_neighbours_of_the_same_name():
    found = resolution(projector_size=10**6)
    found["files"][1]["location"] = "/srv/mmproj.gguf"
    assert plan({"llama_mmproj": "/srv/mmproj.gguf"}, bare(), found).work["models"][0]["needs"] == ["model" * 8]


def test_a_checksum_that_the_first_node_found_reaches_the_others():
    first, second = (plan({"llama_model": "https://x.example/a.gguf"}, bare(), revision(None)) for _ in range(2))
    holds = gained(first.work["models"][0], {"checksums": ["found"]})
    (want,) = second.work["models"]
    assert [holds[need] for need in want["needs"]] == ["found"]
    learn_checksums(want, holds)
    assert want["request"]["models"][0]["pin"]["resolution"]["files"][0]["sha256"] == "found"


def test_a_node_that_is_refused_compiles_for_nobody():
    plans = plan_fleet(
        Fleet({"a": read({"llama_port": "http"}, bare()), "b": read({}, bare()), "c": read({}, bare())})
    ).nodes
    assert "compile llama.cpp v1.1.0 for cpu" in plans["b"].steps
    assert "copy llama.cpp v1.1.0 for cpu from b" in plans["c"].steps


def test_the_plan_names_the_one_node_that_fetches_and_each_giver():
    plans = planned_together({f"n{number}": bare() for number in range(7)})
    steps = [next(step for step in plan.steps if "lab/tiny" in step).partition(" (")[0] for plan in plans.values()]
    label = "lab/tiny-GGUF:F16"
    assert steps == [f"fetch {label}", *[f"copy {label} from n0"] * 5, f"copy {label} from n1"]


def test_nobody_copies_from_a_node_that_is_refused_for_want_of_its_gateway():
    upgrade = {"llama_version": "b13000"}
    nodes = {
        "a": read(upgrade | {"llama_port": 8081}, serving(gated=True), gated=True),
        "b": read(upgrade, serving(gated=True), gated=True),
    }
    plans = plan_fleet(Fleet(nodes, skipped_gateways=["gate"])).nodes
    assert (plans["a"].steps, "leaves that out" in plans["a"].problems[0]) == ([], True)
    assert "compile llama.cpp b13000 for cpu" in plans["b"].steps
