"""The context's size for every architecture in the engine's source, against llama-server's own figure.

Run it with `-s` to see the count, and the names that are left.
"""

import re

import pytest

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base.sizes import MIB
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._gguf.kv_cache import CacheOptions, cache_of
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._transfer.headers import read_local
from lab import LabError, any_model
from lab.headers import header

pytestmark = pytest.mark.slow

LEFT_OUT = {
    "clip": "a projector",
    "gptj": "only a name, which the engine does not load",
    **dict.fromkeys(("dflash", "eagle3", "gemma4-assistant"), "a draft model, which runs only beside another"),
    **dict.fromkeys(("kokoro", "moshi", "pockettts", "qwen3tts", "tiny-voca", "wavtokenizer-dec", "zonos3"), "speech"),
}
# Each context is long enough for the usual window to matter, and the first for every window.
TRIALS = {
    "its defaults": ({}, CacheOptions(16384)),
    "per-layer arrays": ({"listed": True}, CacheOptions(3000, 4, "q8_0", "q8_0")),
    "a period of its own": ({"period": 2}, CacheOptions(2500, 1, "q4_0", "q4_0", ubatch=128)),
    "a draft layer": ({"drafts": 1}, CacheOptions(2048, 2, flash_attn=False)),
}
# The engine loads these in no other way.
_PLAIN_ATTENTION = {"flash_attn": False, "type_k": "f16", "type_v": "f16"}
FORCED = {"grok": _PLAIN_ATTENTION, "plm": _PLAIN_ATTENTION, "t5": {"parallel": 1}}


@pytest.fixture
def build():
    return "current"


def flags(options):
    sizes = ["--ctx-size", options.context * options.parallel, "--parallel", options.parallel]
    types = ["--cache-type-k", options.type_k, "--cache-type-v", options.type_v]
    return [*sizes, *types, "--ubatch-size", options.ubatch, "--flash-attn", "on" if options.flash_attn else "off"]


def fault(path, architecture):
    for trial, (shape, options) in TRIALS.items():
        options = options._replace(**FORCED.get(architecture, {}))
        try:
            any_model.write(path, architecture, header(architecture, **shape))
            real = any_model.context_bytes(path, *flags(options))
        except LabError as error:
            return f"unchecked with {trial}: {str(error)[-200:].strip()}"
        cache = cache_of(read_local(path)[0].header, options)
        if not cache.known:
            return "unknown"
        if cache.total != pytest.approx(real, rel=0.02):
            return f"wrong with {trial}: {cache.total} bytes, not {real}"
    return None


def test_nearly_every_text_architecture(tmp_path):
    names = any_model.architectures()
    assert set(LEFT_OUT) < set(names)
    texts = [name for name in names if name not in LEFT_OUT]
    faults = {name: found for name in texts if (found := fault(tmp_path / "model.gguf", name))}

    print(f"\n{len(texts) - len(faults)} of {len(texts)} text architectures are within 2%")
    for name, why in (faults | {name: f"left out as {why}" for name, why in LEFT_OUT.items()}).items():
        print(f"{name}: {why}")
    assert not [name for name, found in faults.items() if found.startswith("wrong")]
    assert len(faults) <= 0.05 * len(texts)


@pytest.mark.parametrize(
    "architecture",
    ["bailingmoe3", "cohere2moe", "deepseek32", "glm4moe", "glm5-next", "nemotron_h_moe", "qwen4exp", "step35"],
)
def test_the_draft_context(architecture, start_server, tmp_path, capfd):
    """The server's measurement leaves it out, so this adds up what a real start logs."""
    model = any_model.write(tmp_path / "model.gguf", architecture, header(architecture, drafts=1))
    options = CacheOptions(8192, 2, mtp=True, rollback=3)
    drafting = ["--spec-type", "draft-mtp", "--spec-draft-n-max", options.rollback]
    start_server("--model", model, "--no-warmup", "--fit", "off", "--log-verbosity", 4, *flags(options), *drafting)
    sizes = re.findall(r"(?:KV|RS|rotation) buffer size = +([\d.]+) MiB", capfd.readouterr().err)
    assert cache_of(read_local(model)[0].header, options).total == pytest.approx(
        sum(map(float, sizes)) * MIB, rel=0.005
    )
