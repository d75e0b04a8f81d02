"""What the real engine cannot be asked. tests/integration/test_kv_cache.py compares the figures with its own."""

import contextlib
import random

import pytest

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base.errors import FleetError
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base.sizes import MIB
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._gguf.kv_cache import CacheOptions, cache_of
from unit.recipes import HEADERS
from unit.shapes import SHAPES
from unit.states import HEADER

JUNK = [0, -1, 1, 2**31, 2**63, 0.5, "", "many", True, [], [0], [1, 2], [0.5], [-3] * 40]


def cache(architecture, metadata, context=32768, **options):
    return cache_of({**HEADER, "architecture": architecture, "metadata": metadata}, CacheOptions(context, **options))


def test_gemma4_e2b_at_its_trained_context():
    assert cache_of(HEADERS["gemma4-e2b-128k"], CacheOptions(131072)).total == 780 * MIB


def test_an_encoder_has_no_cache():
    found = cache("bert", HEADER["metadata"])
    assert (found.total, found.known) == (0, True)


def test_a_window_that_the_engine_ignores_saves_nothing():
    assert cache("phi3", SHAPES["gemma3"]) == cache("llama", SHAPES["llama"])


def test_gemma3n_caches_only_its_first_twenty_layers():
    by_layer = cache("gemma3n", {**SHAPES["gemma3"], "block_count": 30}).by_layer
    assert all(by_layer[:20]) and not any(by_layer[20:])


@pytest.mark.parametrize("architecture", SHAPES)
def test_an_unknown_architecture_is_never_given_less(architecture):
    known, unknown = cache(architecture, SHAPES[architecture]), cache("novel", SHAPES[architecture])
    assert known.known and not unknown.known
    assert unknown.total >= known.total > 0


def test_only_what_cannot_be_rewound_needs_a_checkpoint():
    needed = {name for name, metadata in SHAPES.items() if cache(name, metadata).checkpoint}
    assert needed == {"gemma2", "gemma3", "gemma4", "lfm2", "qwen35"}
    assert cache("gemma3", SHAPES["gemma3"], swa_full=True).checkpoint == 0
    assert cache("qwen35", SHAPES["qwen35"], parallel=4).checkpoint == pytest.approx(62.8 * MIB, rel=0.001)


@pytest.mark.parametrize("key", ["block_count", "embedding_length", "attention.head_count"])
@pytest.mark.parametrize("value", [None, 0, -1, 2**40, "32", 1.5, []])
def test_an_unusable_number_is_named(key, value):
    metadata = {name: each for name, each in {**HEADER["metadata"], key: value}.items() if each is not None}
    with pytest.raises(FleetError, match=f"llama.{key}.*llama_model"):
        cache("llama", metadata)


@pytest.mark.parametrize("architecture", [*SHAPES, "novel"])
def test_junk_gives_a_size_or_an_error(architecture):
    rng = random.Random(architecture)
    sound = SHAPES.get(architecture, SHAPES["qwen35"])
    sizes = []
    for _ in range(300):
        metadata = {**sound, **{key: rng.choice(JUNK) for key in rng.sample(sorted(sound), 2)}}
        with contextlib.suppress(FleetError):
            sizes.append(cache(architecture, metadata, flash_attn=rng.random() < 0.5, type_k="q8_0").total)
    assert sizes and all(isinstance(size, int) and size >= 0 for size in sizes)
