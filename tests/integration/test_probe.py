"""The probe against real llama-servers, and its module through real Ansible."""

import contextlib
import json
import re
import signal
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import pytest

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._server.client import Deadline, ProbeError, Server
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._server.probe import probe
from lab import models
from lab.common import PROJECT, wait_until

KEY = "s3cret-key"
current_only = pytest.mark.parametrize("build", ["current"])


@pytest.fixture
def tiny():
    return models.tiny() / "tiny-F16.gguf"


def failure(server, **options):
    with pytest.raises(ProbeError) as caught:
        probe(server, **options)
    return caught.value.kind


def test_from_start_to_tokens(start_server, tiny, build):
    running = start_server("-m", tiny, "--alias", "tiny,other", "-c", 1024, "-np", 2, wait=False)
    server = Server(f"{running.url}/v1/")
    result = probe(server, model="tiny", model_path=str(tiny), wait_for_port=True, alive=running.alive)
    assert (result["kind"], result["tokens"], result["context"], result["slots"]) == ("completion", 8, 512, 2)
    assert result["content"] and result["chat_content"] and result["tokens_per_second"] > 0
    assert not (result["vision"] or result["drafted"] or result["busy"] or result["asleep"])
    placement = [(device["kind"], device["model_bytes"] > 0) for device in result["devices"]]
    assert placement == ([("host", True)] if build == "current" else [])

    assert probe(server, model="other")["tokens"] == 8
    assert failure(server, model="poet") == "wrong_model"
    assert failure(server, model_path="/elsewhere.gguf") == "stranger"
    assert failure(server, vision=True) == "no_vision"
    assert failure(Server(f"{running.url}/elsewhere")) == "not_llama_server"
    with pytest.raises(ProbeError, match="use http://"):
        probe(Server(f"https://{running.url}"), timeout=1)


def test_a_real_model_knows_the_answer(start_server):
    running = start_server("-m", next(models.smollm().glob("*.gguf")), "-c", 512)
    assert "Paris" in probe(Server(running.url))["content"]


def test_a_start_that_fails(start_server, tmp_path):
    running = start_server("-m", tmp_path / "missing.gguf", wait=False)
    assert failure(Server(running.url), wait_for_port=True, alive=running.alive) == "died"
    assert failure(Server(running.url)) == "refused"


def test_a_context_smaller_than_the_prompt(start_server, tiny):
    running = start_server("-m", tiny, "--override-kv", "llama.context_length=int:32", "-np", 1)
    result = probe(Server(running.url))
    assert result["tokens"] > 0
    assert probe(Server(running.url), prompt="long " * 200)["tokens"] > 0


def test_keys(start_server, tiny):
    locked = start_server("-m", tiny, "--api-key", KEY)
    assert probe(Server(locked.url, KEY))["key_enforced"] is True
    assert failure(Server(locked.url, "other")) == "wrong_key"
    assert failure(Server(locked.url)) == "wrong_key"
    assert probe(Server(start_server("-m", tiny).url, KEY))["key_enforced"] is False


def test_tls(start_server, tiny, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=lab -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-keyout", key, "-out", certificate], check=True)
    running = start_server("-m", tiny, "--ssl-key-file", key, "--ssl-cert-file", certificate)
    url = f"https://{running.url}"
    assert probe(Server(url, ca_path=str(certificate)))["tokens"] == 8
    assert probe(Server(url, validate_certs=False))["tokens"] == 8
    assert failure(Server(url)) == "tls"
    assert failure(Server(running.url)) == "disconnected"
    running.process.send_signal(signal.SIGSTOP)
    assert failure(Server(url, validate_certs=False), timeout=1) == "hung"


@pytest.mark.parametrize(
    ("flags", "kind"),
    [
        ("--embeddings --pooling mean", "embedding"),
        ("--embeddings --pooling none", "embedding"),
        ("--reranking", "rerank"),
    ],
)
def test_servers_that_do_not_generate(start_server, tiny, flags, kind):
    assert probe(Server(start_server("-m", tiny, *flags.split()).url))["kind"] == kind


def test_vision(start_server):
    folder = models.tiny_vision()
    running = start_server("-m", folder / "tiny-vision-F16.gguf", "--mmproj", folder / "mmproj-tiny-vision-F16.gguf")
    assert probe(Server(running.url), vision=True)["vision"]

    def tokens_read_by(**options):
        before = prompt_tokens(Server(running.url))
        probe(Server(running.url), vision=True, **options)
        return prompt_tokens(Server(running.url)) - before

    assert tokens_read_by(picture=True) > tokens_read_by()


def prompt_tokens(server):
    with urllib.request.urlopen(f"{server.url}/metrics") as reply:
        return float(re.search(r"(?m)^llamacpp:prompt_tokens_total (.*)", reply.read().decode())[1])


def test_drafting(start_server, tiny):
    running = start_server("-m", tiny, "-md", tiny, "--spec-type", "draft-simple", "--spec-draft-p-min", 0)
    assert probe(Server(running.url))["drafted"]


def test_an_empty_router(start_server):
    assert failure(Server(start_server().url), model="tiny") == "empty_router"


def test_a_router_loads_only_the_model_named(start_server, tiny):
    server = Server(start_server("--models-dir", tiny.parent, "--api-key", KEY).url, KEY)
    assert failure(server) == "empty_router"
    assert failure(server, model="poet") == "wrong_model"
    assert probe(server, model="tiny-Q8_0")["tokens"] == 8
    assert probe(server)["model"] == "tiny-Q8_0"
    listed = server.get("/v1/models", Deadline(10)).json["data"]
    assert {entry["id"]: entry["status"]["value"] for entry in listed} == {
        "tiny-F16": "unloaded",
        "tiny-Q8_0": "loaded",
    }


def test_busy(start_server, tiny):
    server = Server(start_server("-m", tiny, "-np", 1, "-c", 512, "--context-shift").url)
    endless = {"prompt": "a", "n_predict": 1_000_000, "ignore_eos": True}
    with contextlib.closing(server.send("/completion", Deadline(120), endless)):
        wait_until(lambda: server.activity(10)["requests"] == 1, "the other client's request")
        result = probe(server, busy_ok=True, timeout=60)
        assert (result["busy"], result["tokens"]) == (True, 0)
        assert failure(server, timeout=5) == "busy"
    time.sleep(3)  # with no polling, or the older build does not notice that the client has gone
    wait_until(lambda: server.activity(10)["requests"] == 0, "the abandoned requests to end")
    assert probe(server, busy_ok=True)["tokens"] == 8


def test_asleep(start_server, tiny):
    server = Server(start_server("-m", tiny, "--sleep-idle-seconds", 1).url)
    wait_until(lambda: server.get("/props", Deadline(10)).json["is_sleeping"], "sleep")
    assert server.activity(10)["asleep"]
    assert probe(server, busy_ok=True)["asleep"]
    assert server.get("/props", Deadline(10)).json["is_sleeping"]
    assert probe(server)["tokens"] == 8


def test_a_stopped_process_is_hung(start_server, tiny):
    running = start_server("-m", tiny)
    running.process.send_signal(signal.SIGSTOP)
    assert failure(Server(running.url), busy_ok=True, timeout=1) == "hung"
    assert Server(running.url).activity(0.5) is None


@current_only
def test_the_module(start_server, tiny, tmp_path):
    running = start_server("-m", tiny, "--alias", "tiny", "--api-key", KEY)
    module = "llamafleet.llamacpp.probe"
    options = {"url": running.url, "api_key": KEY}
    expected = ["good is not changed", "good.tokens == 4", "good.models == ['tiny']", "bad.reason == 'wrong_model'"]
    tasks = [
        {module: {**options, "model": "tiny", "tokens": "4", "timeout": "60"}, "register": "good"},
        {module: {**options, "model": "poet"}, "register": "bad", "ignore_errors": True},
        {"ansible.builtin.assert": {"that": expected}},
    ]
    playbook = tmp_path / "probe.json"
    playbook.write_text(json.dumps([{"hosts": "localhost", "gather_facts": False, "tasks": tasks}]))
    command = [Path(sys.executable).with_name("ansible-playbook"), "--check", "-vvv", playbook]
    run = subprocess.run(command, cwd=PROJECT, input="", capture_output=True, text=True, timeout=120)
    output = run.stdout + run.stderr
    assert run.returncode == 0, output
    assert KEY not in output
    assert "DEPRECATION" not in output
    assert "no_log" not in run.stderr
