"""The record of use: what clients were told, as usage.yml reports it, through a restart and a move."""

import json

import pytest
import yaml

from lab.clients import chat, client_of
from lab.fleet import Fleet, Node

FOLDER = "/var/lib/llamafleet-usage"
FIGURES = ("requests", "errors", "prompt_tokens", "generated_tokens")


@pytest.fixture(scope="module", autouse=True)
def deployed(fleet):
    fleet.run("all").succeeded()


def totals(fleet, folder):
    """Of all days, so that midnight changes nothing."""
    run = fleet.run("all", playbook="usage.yml", since="all", output_dir=str(folder)).succeeded()
    document = json.loads((folder / "usage.json").read_text())
    assert (run.changed, document["missing"]) == (0, [])
    return [document["total"][name] for name in FIGURES]


def test_the_report_has_the_tokens_that_clients_were_told(fleet, tmp_path):
    before, client = totals(fleet, tmp_path), client_of("lab-c")
    whole = chat(client, tokens=5).usage
    streamed = list(chat(client, tokens=7, stream=True, stream_options={"include_usage": True}))[-1].usage
    client.models.list()
    assert Node("lab-c", port=8000).request("/completion", {"prompt": "a"}, key="no-such-key")[0] == 401
    added = [after - earlier for after, earlier in zip(totals(fleet, tmp_path), before, strict=True)]
    prompt, generated = (
        whole.prompt_tokens + streamed.prompt_tokens,
        whole.completion_tokens + streamed.completion_tokens,
    )
    assert added == [3, 1, prompt, generated]
    assert "tiny" in (tmp_path / "usage.html").read_text()


@pytest.mark.slow
def test_the_record_survives_a_restart(fleet, tmp_path):
    gateway = Node("lab-c")
    chat(client_of("lab-c"))
    before = totals(fleet, tmp_path)
    gateway.sh("systemctl restart 'llamafleet-router-*'")
    gateway.wait_for("curl -sf localhost:8000/health")
    assert totals(fleet, tmp_path) == before


@pytest.mark.slow
def test_a_gateway_that_cannot_be_read_fails_the_run_after_the_report(fleet, tmp_path):
    far = {"llama_gateway": {"hosts": {"far": {"ansible_host": Node("lab-b").address, "ansible_port": 2222}}}}
    (tmp_path / "far.json").write_text(json.dumps(far))
    chat(client_of("lab-c"))
    run = fleet.run("all", f"--inventory={tmp_path / 'far.json'}", playbook="usage.yml", output_dir=str(tmp_path))
    run.failed("far could not be read", "GENERATED TOKENS")
    assert json.loads((tmp_path / "usage.json").read_text())["missing"] == ["far"]
    fleet.run("all", playbook="usage.yml", since="24h").failed("llama_since is", "24h", "recorded by the day")
    fleet.run("lab-a", playbook="usage.yml").failed("--limit matches no gateway")


@pytest.mark.slow
def test_the_record_moves_with_the_gateway(fleet, tmp_path):
    inventory, path = yaml.safe_load(fleet.inventories[-1].read_text()), tmp_path / fleet.inventories[-1].name
    path.write_text(json.dumps({**inventory, "llama_gateway": {"hosts": {"lab-a": None}}}))
    moved, requests = Fleet(path), totals(fleet, tmp_path)[0]
    chat(client_of("lab-c"))
    try:
        assert "gave its record of use to the gateway on lab-a" in moved.run("all").succeeded().text
        assert Node("lab-c").sh(f"ls -d {FOLDER} 2> /dev/null || true") == ""
        assert Node("lab-a").sh(f"find {FOLDER} ! -user llamafleet-router") == ""
        chat(client_of("lab-a"))
        assert totals(moved, tmp_path)[0] == requests + 2
    finally:
        fleet.run("all").succeeded()
    assert totals(fleet, tmp_path)[0] == requests + 2
