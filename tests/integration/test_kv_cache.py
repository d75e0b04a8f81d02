"""The size of the cache, against what the real server allocates."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base.sizes import MIB
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._gguf.kv_cache import CacheOptions, cache_of
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._models.info import gguf_info
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._server.client import Deadline, Server
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._server.probe import probe
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._transfer.headers import read_local
from lab import sparse
from lab.common import PROJECT
from unit.shapes import SHAPES

slow = pytest.mark.slow


@pytest.fixture
def build():
    return "current"  # the older one does not tell what it allocates


@pytest.fixture
def model(architecture, tmp_path):
    return sparse.write(tmp_path / "model.gguf", architecture, SHAPES[architecture])


@pytest.fixture
def allocated(start_server, model):
    def measure(context, parallel, *flags):
        sizes = ["--ctx-size", context * parallel, "--parallel", parallel, "--fit", "off"]
        server = Server(start_server("--model", model, "--no-warmup", *sizes, *flags).url)
        deadline = Deadline(30)
        while (event := server.get("/models/sse", deadline).json["data"])["status"] == "loading":
            deadline.pause()
        return sum(device["context"] for device in event["memory"]["devices"])

    return measure


@pytest.mark.parametrize("architecture", SHAPES)
@pytest.mark.parametrize(
    ("context", "parallel", "type_k", "type_v"),
    [
        (8192, 1, "f16", "f16"),
        (3000, 3, "q8_0", "q8_0"),
        pytest.param(100, 1, "f16", "f16", marks=slow),
        pytest.param(300, 7, "f32", "f32", marks=slow),
        pytest.param(32768, 1, "q4_0", "q4_0", marks=slow),
        pytest.param(5000, 4, "q5_1", "q5_1", marks=slow),
        pytest.param(1024, 2, "bf16", "bf16", marks=slow),
    ],
)
def test_every_family(model, allocated, context, parallel, type_k, type_v):
    real = allocated(context, parallel, "--cache-type-k", type_k, "--cache-type-v", type_v)
    assert gguf_info(str(model), context, parallel, type_k, type_v)["kv_cache_bytes"] == pytest.approx(real, rel=0.01)


@slow
@pytest.mark.parametrize("architecture", ["gemma3"])
@pytest.mark.parametrize(("type_k", "type_v"), [("q8_0", "q4_1"), ("q5_0", "f16"), ("iq4_nl", "f8_e4m3")])
def test_keys_and_values_of_different_types(model, allocated, type_k, type_v):
    real = allocated(4096, 2, "--cache-type-k", type_k, "--cache-type-v", type_v)
    assert gguf_info(str(model), 4096, 2, type_k, type_v)["kv_cache_bytes"] == pytest.approx(real, rel=0.01)


@pytest.mark.parametrize(
    ("architecture", "flags", "options"),
    [
        ("gemma4", "--flash-attn off", {"flash_attn": False}),
        ("gemma4", "--swa-full", {"swa_full": True}),
        ("gemma3", "--ubatch-size 128", {"ubatch": 128}),
    ],
)
def test_flags_that_change_the_cache(model, allocated, flags, options):
    cache = cache_of(read_local(model)[0].header, CacheOptions(4096, 2, **options))
    assert cache.total == pytest.approx(allocated(4096, 2, *flags.split()), rel=0.01)


@pytest.mark.parametrize("architecture", SHAPES)
def test_a_shared_cache(model, allocated):
    cache = cache_of(read_local(model)[0].header, CacheOptions(8192, 4, shared=True))
    assert cache.total == pytest.approx(allocated(8192 // 4, 4, "--kv-unified"), rel=0.01)


@pytest.mark.parametrize("architecture", ["qwen35"])
@pytest.mark.parametrize(("drafts", "type_k"), [(3, "f16"), pytest.param(1, "q4_0", marks=slow)])
def test_multi_token_prediction(model, allocated, capfd, drafts, type_k):
    flags = ["--spec-type", "draft-mtp", "--spec-draft-n-max", drafts, "--cache-type-k", type_k, "--log-verbosity", 4]
    main = allocated(4096, 2, *flags)
    # The server's report leaves out the draft context, which it makes last.
    draft = float(re.findall(r"KV buffer size = +([\d.]+) MiB", capfd.readouterr().err)[-1]) * MIB
    cache = cache_of(read_local(model)[0].header, CacheOptions(4096, 2, type_k, mtp=True, rollback=drafts))
    assert cache.total == pytest.approx(main + draft, rel=0.01)


@pytest.mark.parametrize("architecture", ["gemma4"])
def test_the_module_in_a_playbook(model, allocated, tmp_path):
    real = allocated(131072, 1)
    assert real == 780 * MIB
    module = "llamafleet.llamacpp.gguf_info"
    expected = [
        f"good.kv_cache_bytes == {real} and good.architecture == 'gemma4' and good is not changed",
        "bad is failed and 'http' in bad.msg",
    ]
    tasks = [
        {module: {"path": str(model)}, "register": "good"},
        {module: {"path": "ftp://me:s3cret@127.0.0.1/m.gguf?key=s3cret"}, "register": "bad", "ignore_errors": True},
        {"ansible.builtin.assert": {"that": expected}},
    ]
    playbook = tmp_path / "info.json"
    playbook.write_text(json.dumps([{"hosts": "localhost", "gather_facts": False, "tasks": tasks}]))
    command = [Path(sys.executable).with_name("ansible-playbook"), "--check", "-vvv", playbook]
    run = subprocess.run(command, cwd=PROJECT, input="", capture_output=True, text=True, timeout=120)
    output = run.stdout + run.stderr
    assert run.returncode == 0, output
    assert "s3cret" not in output
    assert "DEPRECATION" not in output


def test_a_sparse_llama_has_the_size_asked_for_and_answers(start_server, tmp_path):
    model = sparse.write_llama(tmp_path / "model.gguf", 100 * MIB, context=512)
    assert model.stat().st_size == pytest.approx(100 * MIB, rel=0.02)
    assert probe(Server(start_server("--model", model).url))["content"].isalpha()
