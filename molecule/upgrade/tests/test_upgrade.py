"""One story for each release, in the order of this file. Only the fixture `old` runs the released code.

Today's code may restart the servers, and may word its output as it likes.
"""

import json
from dataclasses import dataclass
from pathlib import Path

import pytest
import yaml

import lab
from lab import released
from lab.clients import chat, client_of, load
from lab.common import wait_until
from lab.fleet import Node

GATEWAY, OTHER = HOSTS = ("lab-up-a", "lab-up-b")
SERVERS = [(GATEWAY, "default", 8080), (GATEWAY, "second", 8081), (OTHER, "default", 8080)]
PREVIOUS_CONTEXT = 512


@dataclass
class Deployed:
    current: list
    previous: list
    editions: dict
    output: Path


def servers():
    return [Node(*each) for each in SERVERS]


def links(name):
    return [server.sh(f"readlink -e {server.home}/{name}") for server in servers()]


def editions():
    """An engine or a model gets a new edition whenever it is compiled, downloaded or copied."""
    found = {}
    for host in HOSTS:
        for path in lab.run(host, "cd /var/lib/llamafleet && ls -d $PWD/engines/* $PWD/models/*").split():
            found[host, path] = json.loads(lab.run(host, f"cat {path}/manifest.json"))["edition"]
    return found


def fetched():
    return [f"{each.service} {each.path}" for each in lab.control.requests() if each.service != "apt"]


def models_that_answer():
    client = client_of(GATEWAY)
    return sorted(chat(client, model=model.id).model for model in client.models.list())


def run_and_lose_no_request(fleet, playbook):
    with load(client_of(GATEWAY), workers=2) as attempts:
        wait_until(lambda: len(attempts) >= 4, "requests before the run")
        fleet.run("all", playbook=playbook).succeeded()
        during = len(attempts)
        wait_until(lambda: len(attempts) >= during + 8, "requests after the run")
    assert [each for each in attempts if each.error] == []


def told_to_clients(folder):
    (provider,) = json.loads((folder / "opencode.json").read_text())["provider"].values()
    jobs = yaml.safe_load((folder / "prometheus.yml").read_text())["scrape_configs"]
    return {
        "url": provider["options"]["baseURL"],
        "contexts": {name: model["limit"]["context"] for name, model in provider["models"].items()},
        "targets": sorted(target for job in jobs for each in job["static_configs"] for target in each["targets"]),
        "environment": (folder / "openai.env").read_text(),
    }


@pytest.fixture(scope="module", params=released.COMMITS, autouse=True)
def old(request, fleet, tmp_path_factory):
    project, output = released.tree(request.param), tmp_path_factory.mktemp("output")
    lab.up(*(lab.Host(name, memory="4g") for name in HOSTS))
    fleet.run("all", project=project, ctx_size=PREVIOUS_CONTEXT).succeeded()
    fleet.run("all", project=project, client_settings=True, output_dir=str(output)).succeeded()
    return Deployed(links("current"), links("previous"), editions(), output)


def test_status_finds_the_old_fleet_healthy(fleet, tmp_path):
    assert fleet.run("all", playbook="status.yml", output_dir=str(tmp_path)).succeeded().changed == 0
    nodes = json.loads((tmp_path / "status.json").read_text())["nodes"]
    assert [(node["name"], node["healthy"], node["refusals"]) for node in nodes] == [(x, True, []) for x in HOSTS]
    answering = [(x["name"], y["name"], y["port"]) for x in nodes for y in x["instances"] if y["state"] == "answering"]
    assert sorted(answering) == SERVERS


def test_the_first_run_fetches_nothing_loses_no_request_and_keeps_the_releases(fleet, old):
    run_and_lose_no_request(fleet, "site.yml")
    assert fetched() == []
    assert editions() == old.editions
    assert (links("current"), links("previous")) == (old.current, old.previous)
    assert models_that_answer() == ["second", "tiny"]


def test_the_next_run_changes_nothing(fleet):
    starts = [server.start for server in servers()]
    run = fleet.run("all").succeeded()
    assert (run.changed, run.text.count("the default for new fleets is")) == (0, 1)
    assert [server.start for server in servers()] == starts
    assert fetched() == []


def test_the_old_record_tells_clients_of_the_hosts_that_a_run_leaves_out(fleet, old):
    before = told_to_clients(old.output)
    assert (before["url"], set(before["contexts"])) == (f"http://{GATEWAY}:8000/v1", {"second", "tiny"})
    for name in ("opencode.json", "prometheus.yml", "openai.env"):
        (old.output / name).unlink()
    fleet.run(OTHER, client_settings=True, output_dir=str(old.output)).succeeded()
    assert told_to_clients(old.output) == before


def test_the_servers_and_the_gateway_come_back_after_a_reboot(old):
    lab.reboot(GATEWAY)
    for server in servers():
        server.wait_until_it_answers()
    Node(GATEWAY).wait_for("curl -sf localhost:8000/health")
    assert models_that_answer() == ["second", "tiny"]
    assert links("current") == old.current


def test_rollback_reaches_the_old_previous_release(fleet, old):
    run_and_lose_no_request(fleet, "rollback.yml")
    assert links("current") == old.previous
    for server in servers():
        assert server.request("/props")[1]["default_generation_settings"]["n_ctx"] == PREVIOUS_CONTEXT
    assert models_that_answer() == ["second", "tiny"]
    assert fetched() == []


def test_uninstall_leaves_nothing(fleet):
    fleet.run("all", playbook="uninstall.yml", remove_models=True).succeeded()
    for node in map(Node, HOSTS):
        # /usr/local covers both sbin and lib.
        assert node.sh("find /etc /opt /run /usr/local /var/cache /var/lib -path '*llamafleet*'") == ""
        assert node.sh("getent passwd llamafleet; getent group llamafleet; pgrep -lx 'llama-server|haproxy'; :") == ""
        assert node.sh("systemctl list-units --all --plain --no-legend 'llamafleet*'") == ""
