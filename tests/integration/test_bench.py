"""The benchmark against real llama-servers."""

import contextlib
import json

import pytest

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base import files, layout, store
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base.errors import FleetError
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._operations import bench
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._server.client import Deadline, Server
from lab import models
from unit.states import serving

KEY = "s3cret-key"


@pytest.fixture
def tiny():
    return str(models.tiny() / "tiny-F16.gguf")


@pytest.mark.parametrize(("context", "prompt", "generated"), [(1024, 512, 64), (256, 128, 64)])
def test_every_repeat_computes_the_whole_prompt(start_server, tiny, context, prompt, generated):
    server = Server(start_server("-m", tiny, "-c", context, "-np", 1).url)
    found = bench.measure(server, tiny)
    assert (found["prompt_tokens"], found["generated_tokens"], found["disturbed"]) == (prompt, generated, False)
    assert found["kinds"].keys() == {"edit", "prose", "busy"} and all(found["kinds"].values())
    assert len(found["samples"]) == bench.REPEATS
    assert int(server.counters(Deadline(10))["prompt_tokens_total"]) >= prompt * (1 + bench.REPEATS)
    for sample in found["samples"]:
        assert sample["generated_tokens_per_second"] > 0
        assert sample["first_token_ms"] >= 1000 * prompt / sample["prompt_tokens_per_second"]
    assert found["median"] == {key: sorted(each[key] for each in found["samples"])[2] for key in found["median"]}


def test_a_brief_measurement_is_a_warm_up_and_one_sample(start_server, tiny):
    server = Server(start_server("-m", tiny, "-c", 1024, "-np", 1).url)
    found = bench.measure(server, tiny, brief=True)
    assert (len(found["samples"]), found["kinds"]) == (1, {})
    assert found["median"]["generated_tokens_per_second"] > 0


def test_a_client_that_comes_and_goes_is_noticed(start_server, tiny, monkeypatch):
    server = Server(start_server("-m", tiny, "-c", 2048, "-np", 2).url)
    sample = bench._sample

    def after_another_client(*arguments):
        body = {"prompt": "a b c", "n_predict": 2, "ignore_eos": True, "temperature": 0}
        with contextlib.closing(server.send("/completion", Deadline(60), body)) as call:
            assert call.reply().status == 200
        return sample(*arguments)

    monkeypatch.setattr(bench, "_sample", after_another_client)
    assert bench.measure(server, tiny)["disturbed"]


def test_running_out_of_time(start_server, tiny, monkeypatch):
    monkeypatch.setattr(bench, "SECONDS", 0)
    with pytest.raises(FleetError, match="did not finish a warm-up"):
        bench.measure(Server(start_server("-m", tiny).url), tiny)


def test_each_instance_gets_figures_or_a_reason(start_server, tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(layout, "STATE", tmp_path)

    def deploy(name, *flags):
        current = layout.Instance(name).current
        files.link(current / "model/tiny.gguf", tiny)
        running = start_server("-m", current / "model/tiny.gguf", "--api-key", KEY, *flags)
        (current / "keys").write_text(f"{KEY}\n")
        spec = serving({"llama_port": running.port})["instances"]["default"]["release"]["spec"]
        spec.update(data_dir=str(tmp_path), files=[{"role": "model", "name": "tiny.gguf", "sha256": "abc"}])
        store.publish(current.rename(tmp_path / "draft"), current, {"spec": spec})
        return running.process

    deploy("chat")
    deploy("embed", "--embeddings")
    stopped = deploy("down")
    stopped.kill()
    stopped.wait()
    layout.Instance("new").home.mkdir()

    found = bench.bench_node({}, {})
    assert found["chat"]["measurement"]["prompt_tokens"] == 512
    assert found["chat"]["setup"]["model_sha256"] == ["abc"]
    assert "serves embedding requests" in found["embed"]["problem"]
    assert "Nothing listens" in found["down"]["problem"]
    assert "no release" in found["new"]["problem"]
    assert KEY not in json.dumps(found)
