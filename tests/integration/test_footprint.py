"""The estimate for a CPU node, against the real server's peak memory with every slot full."""

import json
import re
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base.sizes import MIB
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._transfer.headers import read_local
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._memory.footprint import Load, footprint
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._settings import pasted
from lab import models, sparse
from unit.shapes import SHAPES
from unit.states import resolution

GENERATED_TOKENS = 8
WIDE = {"block_count": 2, "embedding_length": 512, "feed_forward_length": 8192, "attention.head_count": 32}
EXPERTS = {"block_count": 2, "embedding_length": 1024, "expert_count": 16, "expert_used_count": 8}
GENERATED = {
    **{name: (name, metadata) for name, metadata in SHAPES.items()},
    "wide": ("llama", {**SHAPES["llama"], **WIDE}),
    "experts": ("llama", {**SHAPES["llama"], **EXPERTS, "feed_forward_length": 512, "expert_feed_forward_length": 512}),
    "repacked": ("llama", {**SHAPES["llama"], **WIDE, "block_count": 8, "embedding_length": 2048}, 512, True),
    "vocabulary": ("llama", SHAPES["llama"], 262144),
}


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.fixture
def build():
    return "current"


@pytest.fixture
def model(name, tmp_path):
    if name == "tiny":
        return models.tiny() / "tiny-F16.gguf"
    if name == "smollm":
        return next(models.smollm().glob("*.gguf"))
    return sparse.write(tmp_path / "model.gguf", *GENERATED[name])


def fill(running, load):
    def ask(slot):
        embeds = "--embeddings" in load.flags
        prompt = [100 + (slot + index) % 20 for index in range(load.context - GENERATED_TOKENS - 1)]
        body = {"content": prompt} if embeds else {"prompt": prompt, "n_predict": GENERATED_TOKENS, "id_slot": slot}
        url = f"http://{running.url}/{'embedding' if embeds else 'completion'}"
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        direct.open(url, json.dumps(body).encode(), timeout=900).close()

    with ThreadPoolExecutor(load.parallel) as pool:
        list(pool.map(ask, range(load.parallel)))


def peak(running):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{running.process.pid}/status").read_text())[1]) * 1024


@pytest.mark.parametrize(
    ("name", "context", "parallel", "flash_attn", "args"),
    [
        ("tiny", 4096, 1, "auto", ""),
        ("smollm", 512, 1, "auto", ""),
        slow("smollm", 4096, 1, "auto", ""),
        slow("smollm", 512, 4, "auto", ""),
        slow("smollm", 1024, 1, "on", "--cache-type-k q8_0 --cache-type-v q8_0"),
        slow("smollm", 2048, 1, "off", "--ubatch-size 2048"),
        slow("smollm", 512, 1, "auto", "--embeddings --pooling mean"),
        slow("smollm", 512, 1, "auto", "--embeddings"),
        slow("vocabulary", 1024, 4, "auto", ""),
        slow("repacked", 256, 1, "auto", ""),
        slow("wide", 4096, 1, "off", ""),
        slow("wide", 2048, 1, "auto", "--ubatch-size 2048"),
        slow("experts", 2048, 1, "auto", "--ubatch-size 2048"),
        slow("gemma4", 1024, 1, "auto", ""),
        slow("qwen35", 768, 1, "auto", "--spec-type draft-mtp"),
        slow("lfm2", 1024, 2, "auto", ""),
        slow("deepseek2", 1024, 1, "auto", ""),
    ],
)
def test_the_estimate_is_just_above_the_peak(start_server, model, context, parallel, flash_attn, args):
    flags = pasted.read(args).flags if args else {}
    load = Load(context, parallel, "cpu", 0, flash_attn, flags, cache_ram=0, checkpoints=0)
    running = start_server(
        *("--model", model, "--ctx-size", context * parallel, "--parallel", parallel, "--flash-attn", flash_attn),
        *("--load-mode", "none", "--fit", "off", "--cache-ram", 0, "--ctx-checkpoints", 0, *args.split()),
    )
    fill(running, load)
    measured, estimate = peak(running), footprint(resolution(read_local(model)[0].header), load).total
    print(f"estimate {estimate / MIB:.0f} MiB, peak {measured / MIB:.0f} MiB")
    assert measured <= estimate <= measured + max(measured / 4, 150 * MIB)
