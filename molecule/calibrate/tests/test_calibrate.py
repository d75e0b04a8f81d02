"""These run in order."""

import os

import pytest
import yaml

import lab
from lab import clients, hosts
from lab.fleet import Node, Site

REAL = {"model": lab.models.SMOLLM, "alias": "smol", "ctx_size": 1024, "serial": "100%"}
FAR_TOO_MANY = 4 * os.cpu_count()
TRIAL = "pgrep -f 'llama-server.*--host 127.0.0.[1]'"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    return Site("calibrate", tmp_path_factory.mktemp("site"))


@pytest.fixture
def node():
    return Node("lab-a")


def winners(site):
    (entry,) = yaml.safe_load((site.folder / "llamafleet.lock").read_text())["calibrations"].values()
    return entry["flags"]


def test_a_planted_gain_is_found_while_the_twin_serves(site, node, stays_up):
    site.set(REAL | {"threads": FAR_TOO_MANY})
    site.run("all").succeeded()
    site.run("lab-a", playbook="calibrate.yml").failed("llama_allow_downtime=true")
    with stays_up(node):
        assert (
            "would - stop the instance default" in site.run("all", "--check", playbook="calibrate.yml").succeeded().text
        )
    with stays_up(node, restarts=True), stays_up(Node("lab-b")):
        running = site.start("all", playbook="calibrate.yml", calibrate_minutes=7)
        node.wait_for(TRIAL)
        assert clients.chat(clients.client_of("lab-gate"), model="smol", tokens=2).choices
        status = site.run("all", playbook="status.yml").failed("stopped for calibrate.yml's trials")
        assert "systemctl start" not in status.text
        site.run("all", "--check", playbook="calibrate.yml").failed("stopped for calibrate.yml's trials")
        run = running.finish().succeeded()
    print(run.output)
    assert int(winners(site)["--threads"]) <= os.cpu_count()
    assert "min left" in run.text and "code edit" in (site.folder / "output/calibration.html").read_text()


def test_site_applies_it_as_a_release_once_the_user_leaves_it_open(site, node):
    assert "your own settings win" in site.run("all", "--check").succeeded().text
    site.set(REAL | {"threads": "auto"})
    assert "as calibrate.yml measured that to be faster" in site.run("all").succeeded().text
    for each in (node, Node("lab-b")):
        assert {flag: each.value_of(flag) for flag in winners(site)} == winners(site)
    assert site.run("all").succeeded().changed == 0
    site.run("all", playbook="lock.yml").succeeded()
    assert "--threads" in winners(site)


def test_a_stale_entry_is_named_and_left_unused(site, node):
    lock = site.folder / "llamafleet.lock"
    text, release = lock.read_text(), node.release
    edited = yaml.safe_load(text)
    for entry in edited["calibrations"].values():
        entry["engine"] = "archive-000000000000"
    lock.write_text(yaml.safe_dump(edited))
    try:
        assert "is stale, as its engine has changed" in site.run("all").succeeded().text
        assert node.release != release
    finally:
        lock.write_text(text)
    assert "stale" not in site.run("all").succeeded().text
    assert node.release == release


def test_a_drained_server_needs_no_twin_and_stays_drained(site, node, stays_up):
    site.set(REAL, a={"state": "drained"})
    site.run("all").succeeded()
    with stays_up(node, restarts=True):
        assert "measured on lab-a" in site.run("lab-a", playbook="calibrate.yml", calibrate_minutes=4).succeeded().text
    assert "lab-a drained" in site.run("all", playbook="status.yml").succeeded().text
    site.set(REAL)
    site.run("all").succeeded()


def test_the_only_server_of_a_run_is_stopped_if_downtime_is_allowed(site, stays_up):
    with stays_up(Node("lab-b"), restarts=True):
        run = site.run("lab-b", playbook="calibrate.yml", calibrate_minutes=4, allow_downtime=True)
    assert "measured on lab-b" in run.succeeded().text
    site.run("all", playbook="status.yml").succeeded()


@pytest.mark.parametrize("mishap", ["controller", "job", "power"])
def test_the_node_returns_to_its_release(site, node, mishap):
    release = node.release
    running = site.start("all", playbook="calibrate.yml", calibrate_minutes=1)
    node.wait_for(TRIAL)
    running.kill()
    if mishap == "job":
        node.sh("systemctl kill --kill-who=main --signal=KILL 'llamafleet-job-calibration-*'")
    elif mishap == "power":
        hosts.power_cut(node.name)
    node.wait_until_it_answers(150)
    assert (node.release, node.sh(f"{TRIAL} || true")) == (release, "")
