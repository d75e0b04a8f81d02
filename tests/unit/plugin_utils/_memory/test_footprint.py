"""tests/integration/test_footprint.py compares the figures for a CPU with the real server's."""

import pytest

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base.errors import FleetError
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base.sizes import GIB, MIB
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._memory.footprint import Load, footprint, layer_count
from unit.recipes import HEADERS, RESOLUTIONS

GEMMA, QWEN, LLAMA = "gemma4-e2b-128k", "qwen3.6-35b-mtp", "llama2-7b-chat"
MTP = {"--spec-type": "draft-mtp"}


def needs(profile, context=4096, **changes):
    usual = {"parallel": 1, "backend": "cuda", "gpu_layers": "all", "flash_attn": "auto", "flags": {}}
    return footprint(RESOLUTIONS[profile], Load(context, **{**usual, "cache_ram": 0, "checkpoints": 0, **changes}))


@pytest.mark.parametrize(("profile", "context"), [(GEMMA, 131072), ("deepseek-coder-6.7b", 4096)])
def test_the_tightest_recipes_fit_an_orin_nano(profile, context):
    assert needs(profile, context, checkpoints=2).total < 6.5 * GIB


def test_the_spark_recipe_needs_about_what_is_published():
    assert needs(QWEN, 262144, flags=MTP).total == pytest.approx(30 * GIB, rel=0.1)


@pytest.mark.parametrize("profile", RESOLUTIONS)
@pytest.mark.parametrize("backend", ["cpu", "cuda"])
def test_more_context_never_needs_less(profile, backend):
    found = [needs(profile, context, backend=backend) for context in (1, 255, 256, 257, 512, 1025, 4096, 2**20)]
    for sizes in [each.total for each in found], [each.on_gpu for each in found]:
        assert sizes == sorted(sizes)


@pytest.mark.parametrize("profile", RESOLUTIONS)
def test_more_layers_never_put_less_on_the_gpu(profile):
    count = layer_count(HEADERS[profile])
    found = [needs(profile, gpu_layers=layers) for layers in range(count + 1)]
    assert [each.on_gpu for each in found] == sorted(each.on_gpu for each in found)
    assert all(0 < each.on_gpu < each.total for each in found)
    assert found[-1] == needs(profile) == needs(profile, gpu_layers=999)


def test_the_embeddings_stay_in_main_memory_and_a_tied_output_is_copied():
    header, found = HEADERS[GEMMA], needs(GEMMA)
    assert found.weights == header["tensor_bytes"] + header["output_bytes"]
    assert found.total - found.on_gpu > header["input_bytes"]
    on_cpu = needs(GEMMA, backend="cpu")
    assert (on_cpu.weights, on_cpu.on_gpu) == (header["tensor_bytes"], 0)


def test_the_caches_in_main_memory_add_to_the_total_alone():
    plain, cached = needs(QWEN, parallel=2), needs(QWEN, parallel=2, cache_ram=100, checkpoints=3)
    assert (cached.prompt_cache, cached.checkpoints) == (100 * MIB, pytest.approx(6 * 62.8 * MIB, rel=0.001))
    assert (cached.total, cached.on_gpu) == (plain.total + cached.prompt_cache + cached.checkpoints, plain.on_gpu)


def test_a_projector_counts_with_its_buffers():
    assert needs(GEMMA).projector > RESOLUTIONS[GEMMA]["files"][-1]["size"]
    assert needs(LLAMA).projector == 0


@pytest.mark.parametrize(("value", "on"), [(None, True), (True, True), ("on", True), (False, False), ("no", False)])
def test_a_switch_is_read_as_people_write_it(value, on):
    assert (needs(GEMMA, flags={"--swa-full": value}).context > needs(GEMMA).context) == on


def test_the_batch_limits_the_micro_batch():
    small = needs(LLAMA, flags={"--ubatch-size": "128"})
    assert small.buffers < needs(LLAMA).buffers
    assert needs(LLAMA, flags={"--batch-size": "128"}) == small
    assert needs(LLAMA, flags={"--batch-size": "128", "--ubatch-size": "0"}) == small


@pytest.mark.parametrize("types", ["draft-mtp", "ngram-mod,draft-mtp", ["ngram-mod", "draft-mtp"]])
def test_multi_token_prediction_is_found_among_other_kinds(types):
    assert needs(QWEN, flags={"--spec-type": types}).context > needs(QWEN).context


@pytest.mark.parametrize("flag", ["--batch-size", "--ubatch-size", "--cache-type-k", "--spec-draft-n-max"])
@pytest.mark.parametrize(
    "value", [None, True, "", "-1", "1.5", "lots", ["1", "2"], pytest.param("9" * 5000, id="long")]
)
def test_junk_in_a_flag_is_named(flag, value):
    with pytest.raises(FleetError, match=f"llama_args must give {flag} "):
        needs(QWEN, flags={**MTP, flag: value})
