from dataclasses import replace

import pytest

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base.sizes import GIB, MIB
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._contracts.spec import models_of
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._fleet.plan import plan_fleet
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._memory.sizing import room_of
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._resolve.fleet import Fleet
from unit import states
from unit.states import HEADER, bare, flags, idle, plan, resolution, serving

NANO = "orin-nano-jp6"
# Qwen2.5-Coder 3B at Q4_K_M.
QWEN = HEADER | {
    "architecture": "qwen2",
    "name": "Qwen2.5 Coder 3B Instruct",
    "metadata": {
        "context_length": 32768,
        "block_count": 36,
        "embedding_length": 2048,
        "feed_forward_length": 11008,
        "attention.head_count": 16,
        "attention.head_count_kv": 2,
    },
    "vocab_size": 151936,
    "tensor_bytes": 2_099_000_000,
    "input_bytes": 175_000_000,
    "output_bytes": 255_000_000,
    "tied_output": False,
}
SMALL = {"llama_ctx_size": 4096}


def cache(planned, instance=0):
    return int(flags(planned, instance)["--cache-ram"]) * MIB


def left_free(planned, state):
    return room_of(state["hardware"]).without([order["memory"] for order in planned.work["releases"]]).spare_main


def test_the_readmes_orin_keeps_three_conversations_beside_a_desktop_and_a_gateway():
    state = idle(bare(NANO))
    state["hardware"]["desktop"] = True
    node = states.node({}, state, resolution(QWEN), gated=True)
    node = replace(node, settings=replace(node.settings, is_gateway=True))
    planned = plan_fleet(Fleet({"orin": node})).nodes["orin"]
    assert (flags(planned)["--ctx-size"], flags(planned)["--spec-type"]) == ("32768", "ngram-simple")
    assert cache(planned) >= 3 * 8000 * 36 * 1024
    assert "keeps about 4 conversations of 8,000 tokens" in " ".join(planned.steps)
    assert left_free(planned, state) >= GIB + 272 * MIB


@pytest.mark.parametrize("board", [NANO, "cpu", "spark", "nvidia"])
@pytest.mark.parametrize("context", [16384, "auto"])
def test_the_larger_of_a_compiles_room_and_half_stays_free(board, context):
    state, variables = bare(board), {"llama_ctx_size": context}
    share = state["hardware"]["memory"]["total"] // (32 * MIB)
    plain = plan(variables | {"llama_parallel": 1, "llama_args": {"cache-ram": share}}, state)
    spare, planned = left_free(plain, state), plan(variables, state)
    assert cache(planned) >= share * MIB
    assert 0 <= left_free(planned, state) - min(spare, max(GIB, spare // 2)) < 17 * MIB


@pytest.mark.parametrize(
    ("board", "variables", "slots"),
    [
        ("spark", {}, 4),
        ("spark", {"llama_parallel": "auto"}, 4),
        ("spark", {"llama_parallel": 1}, 1),
        ("spark", {"llama_args": "-np 2"}, 2),
        ("spark", {"llama_args": "--kv-unified"}, 1),
        ("spark", {"llama_args": "--embeddings"}, 1),
        ("spark", {"llama_backend": "cpu"}, 1),
        ("nvidia", {}, 2),
        ("intel", {}, 1),
        (NANO, {}, 1),
        ("cpu", SMALL, 1),
    ],
)
def test_a_gpu_gets_the_slots_that_fit_with_their_whole_context(board, variables, slots):
    planned = plan(variables, bare(board))
    alone = plan({**variables, "llama_parallel": 1, "llama_args": ""}, bare(board))
    (model,) = models_of(planned.work["releases"][0]["spec"])
    assert (model["parallel"], flags(planned)["--parallel"]) == (slots, str(slots))
    assert int(flags(planned)["--ctx-size"]) == slots * int(flags(alone)["--ctx-size"])


@pytest.mark.parametrize(
    ("args", "mebibytes", "similarity"),
    [("--cache-ram 100", 100, "0.98"), ("--cache-ram 0", 0, None), ("--no-cache-prompt -sps 0.5", 1024, None)],
)
def test_the_users_own_flags_win(args, mebibytes, similarity):
    planned = plan({"llama_args": args}, bare())
    assert (cache(planned), flags(planned).get("--slot-prompt-similarity")) == (mebibytes * MIB, similarity)


@pytest.mark.parametrize("own", [{"llama_args": "--cache-ram 5000"}, {"llama_parallel": 2}])
def test_a_size_that_is_no_longer_set_becomes_automatic(own):
    assert flags(plan({}, serving(own, "spark"))) == flags(plan({}, bare("spark")))


def test_a_neighbour_restarts_a_server_only_if_memory_demands():
    two = SMALL | {"llama_instances": {"default": {}, "new": {}}}

    def restarted(board, header):
        state = serving(SMALL, board, resolution(header))
        state["instances"] |= bare(instances=["new"])["instances"]
        planned = plan(two, state, resolution(header))
        assert planned.problems == []
        return [order["instance"] for order in planned.work["releases"]]

    assert restarted("spark", HEADER) == ["new"]
    assert restarted(NANO, HEADER | {"tensor_bytes": GIB}) == ["default", "new"]


def test_a_server_takes_what_a_neighbour_has_left_at_its_next_change_or_restart():
    state = serving({"llama_instances": {"default": {}, "old": {}}})
    before = int(dict(state["instances"]["default"]["release"]["spec"]["flags"])["--cache-ram"]) * MIB
    del state["instances"]["old"]
    assert plan({}, state).work == {}
    assert cache(plan({"llama_args": "--temp 0.5"}, state)) > before * 3 // 2
    assert cache(plan({"llama_restart": True}, state)) > before * 3 // 2


def test_models_on_demand_are_loaded_as_many_at_a_time_and_the_small_ones_get_more():
    models = {"large": {"model": "lab/a-GGUF:F16"}, "small": {"model": "lab/b-GGUF:F16", "ctx_size": 8192}}
    variables, state = {"llama_model": "", "llama_version": "v1.1.0", "llama_models": models}, bare(NANO)
    planned, plain = plan(variables, state), plan(variables | {"llama_args": "--cache-ram 200"}, state)
    assert flags(planned)["--models-max"] == flags(plain)["--models-max"] == "1"
    large, small = (int(dict(x["flags"])["--cache-ram"]) for x in models_of(planned.work["releases"][0]["spec"]))
    assert small > large + 1024
    assert left_free(planned, state) >= 0


@pytest.mark.parametrize(
    ("name", "speculates"),
    [
        *((name, True) for name in ("Qwen3-Coder-30B", "Codestral 22B", "Devstral Small", "CodeLlama")),
        *((name, False) for name in ("Llama 3.2", "T5 encoder", "decoder-only", None)),
    ],
)
def test_a_coding_model_speculates_without_a_profile(name, speculates):
    assert ("--spec-type" in flags(plan({}, bare(), resolution(HEADER | {"name": name})))) == speculates
