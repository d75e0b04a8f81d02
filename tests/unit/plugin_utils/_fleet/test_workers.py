import copy
import dataclasses

import pytest

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base.sizes import GIB
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._contracts.recipe import engine_name
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._fleet.plan import plan_fleet
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._fleet.rollout import Run
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._memory.sizing import room_of
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._plan.outcome import Progress
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._resolve.fleet import Fleet
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._schedule.workers import ending_request
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._settings.scope import scope_of
from unit import nodes
from unit.states import HEADER, agents, bare, fail, flags, idle, node, probe, resolution, serving

LINKS = {name: {"head": "192.0.2.1", "worker": f"192.0.2.{n}"} for n, name in enumerate(("w", "v"), 2)}


def model(gibibytes):
    return resolution(HEADER | {"tensor_bytes": int(gibibytes * GIB)})


def machine(gibibytes=None, board="cpu"):
    state = bare(board, links=LINKS)
    state["hardware"]["memory"]["total"] = gibibytes * GIB if gibibytes else state["hardware"]["memory"]["total"]
    return idle(state)


def plans(states, weights=10, rollback=False, everywhere=None, **by_node):
    by_node = {"head": {"llama_workers": [name for name in states if name != "head"] or ["w"]}} | by_node
    read = {name: node((everywhere or {}) | by_node.get(name, {}), x, model(weights)) for name, x in states.items()}
    if rollback:
        read = {name: dataclasses.replace(each, scope=scope_of([])) for name, each in read.items()}
    return plan_fleet(Fleet(read, purpose="rollback" if rollback else "deploy")).nodes


def deployed(states, planned):
    """The states once that plan has been carried out."""
    states = copy.deepcopy(states)
    for name, state in states.items():
        (order,) = planned[name].work["releases"]
        engine = engine_name(order["spec"]["engine"])
        state.update(engines={engine: True}, engine_facts={engine: {"lends": True, "archive": None}}, agents=agents())
        if name != "head":
            for other in state["workers"].values():
                other["runs"] = False
            found = {"spec": order["spec"], "memory": order["memory"], "release": "r", "runs": True, "enabled": True}
            state["workers"][order["instance"]] = found | {"trouble": None}
            continue
        found, tags = state["instances"]["default"], planned[name].instances["default"].wanted.key_tags
        release = {"spec": order["spec"], "pin": order["pin"], "memory": order["memory"], "agent": agents()["shared"]}
        release |= {"side_pins": [], "other_secrets": [], "key_tags": tags, "command": [], "certificate": ""}
        release |= dict.fromkeys(("pin_outdated", "stale", "locks_out"), False) | {"untouched": True}
        found.update(previous=found["release"], release=release, probe=probe(), trouble=None, enabled=True, active=True)
        state["models"] = {file["sha256"]: True for file in order["spec"]["files"]}
    return states


@pytest.fixture
def pair():
    bare_pair = {"head": machine(8), "w": machine(8)}
    return deployed(bare_pair, plans(bare_pair))


def test_layers_follow_the_budgets_and_only_the_head_gets_the_file():
    states = {"head": machine(8), "w": machine(16), "v": machine(8)}
    planned = plans(states, 20)
    own = flags(planned["head"])
    large, small = map(int, own["--tensor-split"].split(","))
    assert (own["--rpc"], own["--device"]) == ("192.0.2.2:31052,192.0.2.3:31052", "RPC0,RPC1")
    assert 1.5 < large / small < 2.5 and int(own["--n-gpu-layers"]) == large + small < 29
    for name, state in states.items():
        assert (planned[name].problems, "models" in planned[name].work) == ([], name == "head")
        assert planned[name].work["releases"][0]["memory"]["main"] <= room_of(state["hardware"]).main
    assert sum(plan.work["releases"][0]["memory"]["main"] for plan in planned.values()) > 20 * GIB
    assert planned["w"].work["start_worker"]["witness"] == "v"


def test_two_sparks_keep_the_output_on_the_head():
    planned = plans({"head": machine(board="spark"), "w": machine(board="spark")}, 150)
    own = flags(planned["head"])
    assert (planned["head"].problems, own["--device"], own["--n-gpu-layers"]) == ([], "RPC0,CUDA0", "29")
    assert flags(planned["w"])["--device"] == "CUDA0"


def test_a_refusal_names_workers_only_where_they_would_help():
    def told(weights, **worker):
        return " ".join(plans({"head": machine(8), "w": machine(8)}, weights, head={}, w=worker)["head"].problems)

    assert "Set llama_workers=w on this node" in told(10)
    assert "llama_workers" not in told(10, llama_runtime="docker")
    assert "does not fit" in told(30) and "llama_workers" not in told(30)
    assert "this node and its workers" in plans({"head": machine(8), "w": machine(8)}, 30)["head"].problems[0]


def test_a_model_that_fits_gets_a_note_and_every_member_a_layer():
    planned = plans({"head": machine(64), "w": machine(2)}, 1)["head"]
    assert "will not be faster" in planned.warnings[0]
    assert int(flags(planned)["--tensor-split"]) >= 1


def test_a_worker_needs_neither_a_model_nor_a_key_and_follows_the_version_of_its_head():
    head = {"llama_workers": "w", "llama_version": "b13000"}
    planned = plans({"head": machine(8), "w": machine(8)}, head=head, w={"llama_model": None, "llama_api_key": None})
    assert (planned["w"].problems, planned["w"].work["releases"][0]["spec"]["engine"]["version"]) == ([], "b13000")


@pytest.mark.parametrize(
    ("settings", "told"),
    [
        ({"w": {"llama_version": "b13000"}}, "must run the same commit"),
        ({"w": {"llama_runtime": "docker"}}, "Its worker w is refused"),
        ({"w": {"llama_workers": "head"}}, "Set llama_workers only on the head"),
        ({"head": {"llama_workers": "w,v"}}, "Its worker v was not read"),
    ],
)
def test_refusals(settings, told):
    planned = plans({"head": machine(8), "w": machine(8)}, **settings)
    assert told in " ".join(planned["head"].problems)
    assert "start_worker" not in planned["w"].work


@pytest.mark.parametrize(
    "setting",
    [
        {"llama_args": "-ts 1,1"},
        {"llama_runtime": "docker"},
        {"llama_gpu_layers": 9},
        {"llama_idle_timeout": 9},
        {"llama_args": "-hfd lab/d"},
        {"llama_env": "LLAMA_ARG_SPLIT_MODE=none"},
    ],
)
def test_what_does_not_go_with_workers(setting):
    assert "llama_workers does not go with" in nodes.problems({"llama_workers": "w"} | setting)[0]


def test_an_engine_without_rpc_is_refused_by_name(pair):
    for facts in pair["w"]["engine_facts"].values():
        facts["lends"] = False
    assert "llama.cpp v1.1.0 for cpu, was built without RPC" in plans(pair)["w"].problems[0]


def test_a_second_run_starts_nothing_and_a_worker_alone_stays_a_worker(pair):
    assert not any(plan.work.keys() & {"switch", "start_worker", "releases"} for plan in plans(pair).values())
    alone = plan_fleet(Fleet({"w": node({}, pair["w"])}, unread_workers=["w"])).nodes["w"]
    assert (alone.work.keys() & {"switch", "start_worker", "models"}, alone.warnings) == (set(), [])


def test_the_old_worker_ends_only_once_its_head_has_left_it(pair):
    (old,), planned = pair["w"]["workers"], plans(pair, everywhere={"llama_env": "A=1"})
    new = planned["w"].work["start_worker"]["worker"]
    assert (new["instance"] != old, new["port"]) == (True, 31054)

    def ending(**head):
        request = ending_request("w", planned, {"head": Progress(**head), "w": Progress(staged=True)})
        return request and (request.get("states"), request.get("remove"))

    assert ending(switched=True, replaced=["default"]) == ({old: "stopped"}, None)
    assert ending(failure="failed") == ({new["instance"]: "stopped"}, None)
    assert ending(uncertain=True) is None


def test_a_rollback_starts_the_previous_worker_and_a_third_release_removes_it(pair):
    (first,) = pair["w"]["workers"]
    upgraded = deployed(pair, plans(pair, everywhere={"llama_env": "A=1"}))
    planned = plans(upgraded, rollback=True)
    assert (planned["w"].problems, planned["w"].work["start_worker"]["request"]["states"]) == ([], {first: "serving"})
    assert (
        "remove the workers that no release of their head needs"
        in plans(upgraded, everywhere={"llama_env": "A=2"})["w"].steps
    )
    del upgraded["w"]["workers"][first]
    assert "no longer has the worker" in plans(upgraded, rollback=True)["head"].problems[0]


def test_a_head_that_is_down_announces_no_removal_of_the_worker_for_its_rollback(pair):
    upgraded = deployed(pair, plans(pair, everywhere={"llama_env": "A=1"}))
    fail(upgraded["head"], "It does not answer.")
    planned = plans(upgraded, everywhere={"llama_env": "A=1"})
    assert (planned["head"].pending, [step for step in planned["w"].steps if "worker" in step]) == (["default"], [])


@pytest.mark.parametrize(
    ("lent", "build", "told"),
    [(True, "1 (abcdef012)", None), (True, "9 (0000000)", "same commit"), (False, "", "not ready")],
)
def test_a_head_waits_for_a_worker_of_its_own_commit(lent, build, told):
    planned = plans({"head": machine(8), "w": machine(8)})
    own = Progress(worker_ready=lent, builds={planned["w"].work["start_worker"]["worker"]["instance"]: build})
    progress = {"head": Progress(builds={"default": "9 (abcdef0)"}), "w": own}
    reason = Run(None, planned, progress, {}).why_workers_are_not_ready("head")
    assert reason is None if told is None else told in reason


def test_a_former_worker_gets_its_memory_back_once_its_head_has_left(pair):
    read = {name: node({"llama_model": "lab/s"}, state, model(3)) for name, state in pair.items()}
    planned = plan_fleet(Fleet(dict(reversed(read.items()))))
    assert (planned.nodes["w"].problems, planned.rollout.hosts_of("switch")) == ([], [["head"], ["w"]])
    assert flags(planned.nodes["w"])["--ctx-size"] == flags(planned.nodes["head"])["--ctx-size"]
    assert "Its worker holds" in plan_fleet(Fleet({"w": read["w"]})).nodes["w"].problems[1]
    too_large = plan_fleet(Fleet(read | {"head": node({}, pair["head"], model(10))})).nodes
    assert "still lends its memory to head" in too_large["w"].problems[0]


def test_a_rollback_starts_no_worker_beside_a_model_that_has_taken_its_place(pair):
    read = {name: node({"llama_model": "lab/s"}, state, model(3)) for name, state in pair.items()}
    planned = plan_fleet(Fleet(read)).nodes
    states = pair | deployed({"head": pair["head"]}, planned)
    for worker in states["w"]["workers"].values():
        worker["runs"] = False
    states["w"]["instances"] = deployed({"head": machine(8)}, {"head": planned["w"]})["head"]["instances"]
    assert "w has no memory left" in plans(states, rollback=True, head={})["head"].problems[0]
    states["w"]["instances"]["default"].update(enabled=False, active=False)
    assert plans(states, rollback=True, head={})["head"].problems == []


def test_a_worker_rests_only_with_its_head(pair):
    assert "Set llama_state on the head" in plans(pair, w={"llama_state": "stopped"})["w"].problems[0]
    assert plans(pair, everywhere={"llama_state": "stopped"})["w"].problems == []


def with_a_server(gibibytes, weights, alias="tiny"):
    """A machine that serves a model by itself."""
    state = machine(gibibytes)
    planned = plan_fleet(Fleet({"head": node({"llama_alias": alias}, state, model(weights))})).nodes
    return deployed({"head": state}, planned)["head"]


def moving_to_a_head(gibibytes, **settings):
    """The model that w serves is to be split between w and a new head. Only w has its pin."""
    own = {"llama_remove_instances": True, "llama_ctx_size": 2048} | settings
    nodes = {
        "w": node(own, with_a_server(gibibytes, 4), False),
        "head": node(own | {"llama_workers": "w"}, machine(8), False),
    }
    return plan_fleet(Fleet(nodes))


def test_a_node_that_becomes_a_worker_serves_its_model_until_the_head_does():
    plan = moving_to_a_head(32)
    assert (plan.nodes["head"].problems, plan.nodes["head"].pending) == ([], ["default"])
    assert plan.rollout.hosts_of("switch") == [["head"], ["w"]]
    assert ("switched", ["head"]) in [condition[:2] for condition in plan.rollout.conditions["w"]]


def test_a_worker_with_no_room_for_both_gives_up_its_model_only_if_downtime_is_allowed():
    refused = moving_to_a_head(8).nodes
    assert "a failed trial would leave no server" in refused["w"].problems[0]
    assert "Its worker w is refused" in refused["head"].problems[0]
    allowed = moving_to_a_head(8, llama_allow_downtime=True)
    assert allowed.rollout.hosts_of("switch") == [["w"], ["head"]]
    assert "Nobody will serve tiny" in allowed.nodes["w"].warnings[-1]


def test_a_refused_head_keeps_its_worker_and_so_the_model_that_was_to_move_there_stays(pair):
    nodes = {
        "head": node({}, pair["head"], model(10)),
        "w": node({"llama_model": "lab/s", "llama_alias": "rare"}, pair["w"], model(3)),
        "c": node({"llama_alias": "other"}, serving({"llama_alias": "rare"})),
    }
    plan = plan_fleet(Fleet(nodes))
    assert "That is to move to w, which is refused" in plan.nodes["c"].problems[0]
    assert plan.rollout.steps == []


def test_a_worker_changes_heads_only_after_the_first_has_left_it(pair):
    nodes = {
        "next": node({"llama_workers": "w", "llama_alias": "next"}, machine(8), model(10)),
        "head": node({"llama_model": "lab/s"}, pair["head"], model(3)),
        "w": node({}, pair["w"]),
    }
    assert plan_fleet(Fleet(nodes)).rollout.hosts_of("switch")[-2:] == [["head"], ["next"]]
    too_large = plan_fleet(Fleet(nodes | {"head": node({}, pair["head"], model(10))})).nodes
    assert "Its worker w is refused" in too_large["next"].problems[0]


def becoming_a_worker(weights, head_state):
    own = {"llama_remove_instances": True, "llama_ctx_size": 2048}
    head = own | {"llama_workers": "w", "llama_model": "lab/big", "llama_alias": "big"}
    return {"w": node(own, with_a_server(32, 1)), "head": node(head, head_state, model(weights))}


@pytest.mark.parametrize("head_serves", [True, False])
def test_a_new_worker_keeps_any_server_until_its_head_has_switched(head_serves):
    plan = plan_fleet(Fleet(becoming_a_worker(10, with_a_server(8, 1) if head_serves else machine(8))))
    assert plan.rollout.hosts_of("switch") == [["head"], ["w"]]
    assert ("switched", ["head"]) in [condition[:2] for condition in plan.rollout.conditions["w"]]


def test_a_node_keeps_its_server_if_its_head_is_refused_or_not_in_the_run():
    nodes = becoming_a_worker(100, machine(8))
    for fleet in (Fleet(nodes), Fleet({"w": nodes["w"]}, unread_workers=["w"])):
        assert "Deploy the two together" in plan_fleet(fleet).nodes["w"].problems[0]


@pytest.mark.parametrize("order", [("next", "head", "w"), ("head", "next", "w")])
def test_a_worker_lends_to_a_new_head_if_its_old_one_stops_and_not_if_that_runs_on(pair, order):
    def planned(old_head, state):
        nodes = {
            "next": node({"llama_workers": "w", "llama_alias": "next"}, machine(8), model(10)),
            "head": node({"llama_model": "lab/s"} | old_head, state, model(0.1)),
            "w": node({}, pair["w"]),
        }
        return plan_fleet(Fleet({name: nodes[name] for name in order})).nodes["w"]

    assert planned({"llama_state": "stopped"}, pair["head"]).work["start_worker"]["head"]["node"] == "next"
    pair["head"]["instances"] |= bare(instances=["other"])["instances"]
    renamed = {"llama_instances": {"other": {"port": 8081}}, "llama_memory_check": False}
    assert "an instance of head that has left the inventory" in planned(renamed, pair["head"]).problems[0]
