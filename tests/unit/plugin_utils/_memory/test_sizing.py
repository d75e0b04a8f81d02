import re

import pytest

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base.sizes import GIB, MIB
from unit.states import HEADER, bare, flags, idle, plan, resolution, serving

NANO = "orin-nano-jp6"


def model(gibibytes=2, **changes):
    return resolution(HEADER | {"tensor_bytes": int(gibibytes * GIB)}, **changes)


def context(planned, instance=0):
    assert planned.problems == []
    return int(flags(planned, instance)["--ctx-size"])


def with_memory(state, **memory):
    state["hardware"]["memory"].update(memory)
    return state


@pytest.mark.parametrize(("setting", "tokens"), [("auto", 32768), ("max", 131072)])
def test_a_large_node_gives_the_cap_or_the_trained_context(setting, tokens):
    assert context(plan({"llama_ctx_size": setting}, bare("spark"))) == 4 * tokens


def test_max_is_the_largest_context_that_fits():
    largest = context(plan({"llama_ctx_size": "max"}, bare(NANO)))
    assert 8192 < largest < 131072
    caches = {"llama_args": {"cache-ram": flags(plan({}, bare(NANO)))["--cache-ram"], "ctk": "f16"}}
    assert plan({"llama_ctx_size": largest, **caches}, bare(NANO)).problems == []
    assert plan({"llama_ctx_size": largest + 1024, **caches}, bare(NANO)).problems != []


def test_free_memory_and_a_running_server_do_not_move_the_context():
    variables = {"llama_ctx_size": "max"}
    state = serving(variables, NANO)
    total = state["hardware"]["memory"]["total"]
    assert plan(variables, with_memory(state, available=100 * MIB, total=total - 8192)).work == {}


def test_an_automatic_context_leaves_room_for_a_desktop_which_refuses_nothing():
    headless, stock = bare(NANO), bare(NANO)
    stock["hardware"]["desktop"] = True
    taken = [plan({}, state, model(3)).work["releases"][0]["memory"]["main"] for state in (headless, stock)]
    assert 700 * MIB < taken[0] - taken[1] < 900 * MIB
    largest = context(plan({}, headless, model(3)))
    assert context(plan({"llama_ctx_size": largest}, stock, model(3))) == largest
    assert context(plan({}, stock, model(5))) == 2048


def test_memory_that_other_programs_hold_gets_a_warning_until_the_server_has_it():
    (told,) = plan({}, with_memory(bare(NANO), available=3 * GIB)).warnings
    assert "other programs leave 3.0 GiB" in told
    assert plan({}, with_memory(bare(NANO), available=7 * GIB)).warnings == []
    assert plan({}, with_memory(serving({}, NANO), available=100 * MIB)).warnings == []


@pytest.mark.parametrize("board", [NANO, "raspberry-pi", "cpu", "spark"])
def test_the_caches_are_always_bounded(board):
    state = bare(board)
    found = flags(plan({}, state))
    assert 1 / 33 < int(found["--cache-ram"]) * MIB / state["hardware"]["memory"]["total"] < 1 / 2
    assert int(found["--ctx-checkpoints"]) <= 8


def test_slots_and_the_users_own_cache_come_out_of_the_context():
    alone = context(plan({"llama_ctx_size": "max"}, bare(NANO)))
    assert context(plan({"llama_ctx_size": "max", "llama_parallel": 4}, bare(NANO))) <= alone + 1024
    assert context(plan({"llama_ctx_size": "max", "llama_args": "-cram 2048"}, bare(NANO))) < alone - 8192


def test_instances_share_the_node():
    planned = plan({"llama_instances": {"a": {}, "b": {"port": 8081}}}, bare(NANO, "ab"), model(1.5))
    assert context(planned, 0) == context(planned, 1) < context(plan({}, bare(NANO), model(1.5))) / 2
    assert sum(each["memory"]["main"] for each in planned.work["releases"]) < 6.6 * GIB


def test_an_instance_that_left_the_inventory_still_takes_its_memory():
    state = serving({"llama_instances": {"old": {"port": 8081}}}, NANO)
    state["instances"] |= bare()["instances"]
    assert "does not fit" in plan({}, state).problems[0]


def test_a_refusal_has_the_figures_and_each_of_its_remedies_works():
    alternatives = [
        {"quant": "Q2_K", "size": GIB // 2},
        {"quant": "Q3_K", "size": GIB},
        {"quant": "Q8_0", "size": 4 * GIB},
    ]
    asked = {"llama_ctx_size": 10240, "llama_parallel": 4, "llama_args": "-ctk f16"}
    (told,) = plan(asked, bare(NANO), model(alternatives=alternatives)).problems
    assert re.search(
        r"The server needs 7\.\d GiB: 2\.3 GiB for weights, 4\.4 GiB for context "
        r"\(4 requests of 10240 tokens\) and \d+ MiB for buffers and caches\. This node can provide 6\.5 GiB",
        told,
    )
    assert "the quant Q3_K" in told
    remedies = [
        {"llama_ctx_size": re.search(r"llama_ctx_size to (\d+)", told)[1]},
        {"llama_parallel": re.search(r"llama_parallel to (\d+)", told)[1]},
        {"llama_args": re.search(r"or (--cache.*) in llama_args", told)[1]},
    ]
    assert [plan(asked | remedy, bare(NANO), model()).problems for remedy in remedies] == [[], [], []]
    assert plan(asked, bare(NANO), model(1)).problems == []


def test_a_projector_counts_and_can_be_dropped():
    (told,) = plan({}, bare(NANO), model(5, projector_size=GIB)).problems
    assert "llama_mmproj to none" in told


def test_the_check_can_be_overruled():
    planned = plan({"llama_memory_check": False}, bare(NANO), model(20))
    assert context(planned) == 2048
    assert "does not fit" in planned.warnings[0]


def test_an_unknown_architecture_gets_a_warning_and_no_more_than_a_known_one():
    planned = plan({"llama_ctx_size": "max"}, idle(bare(NANO)), resolution(HEADER | {"architecture": "novel"}))
    assert "novel" in planned.warnings[0]
    assert context(planned) <= context(plan({"llama_ctx_size": "max"}, bare(NANO)))


def test_a_card_shrinks_the_context_before_it_gives_up_a_layer():
    planned = plan({}, bare("nvidia"), model(9))
    assert (flags(planned)["--n-gpu-layers"], planned.warnings) == ("all", [])
    assert 4096 <= context(planned) < 32768


def test_a_card_that_is_too_small_gets_some_layers_and_says_so():
    planned = plan({}, bare("nvidia"), model(20))
    layers = int(flags(planned)["--n-gpu-layers"])
    assert 10 < layers < 20
    assert f"{layers} of 29 layers" in planned.warnings[0]
    assert planned.work["releases"][0]["memory"]["gpu"] < 12 * GIB
    assert "llama_gpu_layers to auto" in plan({"llama_gpu_layers": "all"}, bare("nvidia"), model(20)).problems[0]


def test_shared_memory_gains_nothing_from_offloading():
    assert "does not fit" in plan({}, bare(NANO), model(7)).problems[0]


def test_compile_jobs_follow_the_memory_that_the_server_leaves():
    def jobs(state, variables):
        return plan({"llama_version": "b13000", **variables}, state).work["engines"][0]["request"]["limits"]["jobs"]

    small = {"llama_ctx_size": 4096, "llama_parallel": 1, "llama_args": "--cache-ram 256"}
    assert jobs(bare("spark"), {}) == 20
    assert jobs(bare(NANO), {}) == 5
    assert jobs(serving(small, NANO), small) == 2
    assert jobs(serving({"llama_ctx_size": 4096}, NANO), {"llama_ctx_size": 4096}) == 1


def test_a_compile_that_does_not_fit_beside_the_server_is_refused():
    upgrade = {"llama_ctx_size": "max", "llama_version": "b13000"}
    state = serving({"llama_ctx_size": "max"}, NANO)
    assert "beside its running server" in plan(upgrade, state).problems[0]
    assert plan(upgrade | {"llama_memory_check": False}, state).work["engines"][0]["request"]["limits"]["jobs"] == 1
    state["instances"]["default"]["active"] = False
    assert plan(upgrade, state).problems == []


def test_a_compile_that_is_running_does_not_count_against_itself():
    state = with_memory(bare(NANO), available=200 * MIB)
    assert "Compiling" in plan({}, state).problems[0]
    assert plan({}, state | {"compiling": True}).problems == []
