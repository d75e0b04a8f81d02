"""A size for each kind of rule, worked out from the header. tests/integration/test_architectures.py asks the engine."""

import contextlib
import random

import pytest

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base.errors import FleetError
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base.sizes import MIB
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._gguf.kv_cache import CacheOptions, cache_of
from lab.headers import header
from unit.states import HEADER

CONTEXT = 16384
TOKEN = 2 * (64 + 64) * 2  # bytes in one of the 12 layers: two heads, with a key and a value in f16
FULL, WINDOW = CONTEXT * TOKEN, (1024 + 512) * TOKEN
LATENT, INDEXER = CONTEXT * 576 * 2, CONTEXT * 128 * 2
ROTATION = 128 * 128 * 4
MAMBA2 = (3 * (512 + 2 * 2 * 128) + 128 * 512) * 4
KIMI = (3 * 3 * 4 * 128 + 4 * 128 * 128) * 4
INKLING = 2 * 2 * (128 + 256) * 4

SIZES = {
    "dream": 0,
    "llama4": 3 * FULL + 9 * (8192 + 512) * TOKEN,
    "smallthinker": 3 * FULL + 9 * (4096 + 512) * TOKEN,
    "exaone4": 16 * FULL + 48 * WINDOW,
    "step35": 7 * FULL + 5 * WINDOW,
    "deci": 3 * FULL + 3 * FULL // 2,
    "nanbeige": 24 * FULL,
    "graniteswitch": 12 * FULL + FULL // 2,
    "rwkv7": 12 * (2 + 64) * 256 * 4,
    "falcon-h1": 12 * (FULL + MAMBA2),
    "minimax-01": FULL + 11 * 4 * 64 * 64 * 4,
    "zaya1": 12 * (FULL + (2 * (4 + 2) * 64 + 64) * 4),
    "inkling2_loop": 15 * FULL + 9 * WINDOW + 24 * INKLING,
    "kimi-linear": 4 * LATENT + 8 * KIMI,
    "kimi-k31": 4 * (LATENT + INDEXER) + 8 * KIMI,
    "glm5-next": 4 * (CONTEXT * 512 * 2 + 3 * INDEXER) + 8 * KIMI,
    "deepseek32": 12 * (LATENT + INDEXER + ROTATION),
    "glm-dsa": 12 * LATENT + 5 * (INDEXER + ROTATION),
    "minimax-m3": 12 * FULL + 10 * (INDEXER + CONTEXT * 64 * 2),
    "qwen4exp": 3 * (FULL + INDEXER) + 9 * MAMBA2 + 3 * 3 * 4 * 256 * 4,
    "deepseek4": 12 * 768 * 512 * 2
    + 5 * (CONTEXT // 4 * (512 + 128) * 2 + ROTATION + 2 * 8 * 2 * (512 + 128) * 4)
    + 5 * (256 * 512 * 2 + 2 * 128 * 512 * 4),
    "deepseek41": 12 * 768 * 512 * 2 + (CONTEXT // 2 * 2 + CONTEXT) * (512 + 128) * 2 + 2 * (2 + 2 + 1) * 512 * 4,
}


def cache(architecture, metadata, **options):
    return cache_of({**HEADER, "architecture": architecture, "metadata": metadata}, CacheOptions(CONTEXT, **options))


def test_nemotron_h_keeps_nothing_for_its_feed_forward_layers():
    metadata = {
        "block_count": 16,
        "embedding_length": 128,
        "feed_forward_length": [0, 256, 0, 256, 0, 0, 256, 0, 256, 0, 256, 0, 0, 256, 0, 256],
        "attention.head_count": 4,
        "attention.head_count_kv": [0, 0, 0, 0, 0, 2, 0, 0, 0, 0, 0, 0, 2, 0, 0, 0],
        "attention.key_length": 64,
        "attention.value_length": 64,
        "ssm.conv_kernel": 4,
        "ssm.state_size": 64,
        "ssm.group_count": 2,
        "ssm.inner_size": 256,
    }
    found = cache("nemotron_h", metadata)
    assert found.known
    assert found.total == 16 * MIB + 7 * (3 * 512 + 256 * 64) * 4 == 17278976


@pytest.mark.parametrize("architecture", SIZES)
def test_each_kind_of_rule(architecture):
    metadata = header(architecture)
    found = cache(architecture, metadata)
    assert (found.total, found.known) == (SIZES[architecture], True)
    assert len(found.by_layer) == metadata["block_count"]


def test_a_period_can_start_with_its_full_layer():
    assert cache("laguna", header("laguna")).by_layer[:5] == [FULL, WINDOW, WINDOW, WINDOW, FULL]


def test_only_the_largest_exaone4_has_a_window():
    assert cache("exaone4", header("exaone4") | {"block_count": 30}).total == 30 * FULL


def test_a_layer_that_shares_a_cache_can_have_an_indexer_of_its_own():
    by_layer = cache("mistral-large4", header("mistral-large4", listed=True)).by_layer
    assert by_layer[:6] == [LATENT + INDEXER + ROTATION, 0, LATENT + INDEXER + ROTATION, 0, LATENT, INDEXER + ROTATION]


@pytest.mark.parametrize(
    ("architecture", "idle", "drafting"), [("glm4moe", 0, FULL), ("bailingmoe3", LATENT, 2 * LATENT)]
)
def test_a_draft_layer(architecture, idle, drafting):
    metadata = header(architecture, drafts=1)
    assert [cache(architecture, metadata, mtp=mtp).by_layer[-1] for mtp in (False, True)] == [idle, drafting]


@pytest.mark.parametrize(
    ("architecture", "keys"), [("lfm2", {"decision.block_count": 2}), ("lfm3", {"attention.causal": False})]
)
def test_a_model_that_only_decides_has_no_cache(architecture, keys):
    assert cache(architecture, header(architecture)).total > cache(architecture, header(architecture) | keys).total == 0


@pytest.mark.parametrize("architecture", ["deepseek32", "falcon-h1", "kimi-k31", "minimax-m3", "rwkv7"])
def test_an_unknown_architecture_gets_the_states_and_indexers_that_it_mentions(architecture):
    unknown = cache("novel", header(architecture))
    assert not unknown.known
    assert unknown.total >= SIZES[architecture]


@pytest.mark.parametrize("architecture", [*SIZES, "mistral-large4", "nemotron_h"])
def test_junk_gives_a_size_or_an_error(architecture):
    junk = [0, -1, 1, 2**31, 2**63, 0.5, "many", True, [], [0], [1, 2], [0.5], [7] * 40]
    rng, sound, sizes = random.Random(architecture), header(architecture, listed=True, drafts=1), []
    for key in sound:
        for value in rng.sample(junk, 2):
            with contextlib.suppress(FleetError):
                sizes.append(cache(architecture, sound | {key: value}, mtp=True, type_k="q8_0").total)
    assert sizes and all(isinstance(size, int) and size >= 0 for size in sizes)
