"""The tiny model is measured in seconds, and far too many threads slow it beyond any noise."""

import os

import pytest
import yaml

import lab
from lab import clients, hosts
from lab.fleet import Node, Site

USUAL = {"ctx_size": 1024, "serial": "100%"}
REAL = USUAL | {"model": lab.models.SMOLLM}
PLANTED = USUAL | {"threads": 8 * os.cpu_count()}
OPEN = USUAL | {"threads": "auto"}
JOB = "systemctl kill --kill-who=main 'llamafleet-job-calibration-*'"
TRIAL = "pgrep -f 'llama-server.*--host 127.0.0.[1]'"


@pytest.fixture
def site(tmp_path):
    return Site("calibrate", tmp_path)


@pytest.fixture
def node():
    return Node("lab-a")


def winners(site):
    (entry,) = yaml.safe_load((site.folder / "llamafleet.lock").read_text())["calibrations"].values()
    return entry["flags"]


@pytest.fixture(scope="module")
def calibrated_lock(tmp_path_factory):
    site, node, replica = Site("calibrate", tmp_path_factory.mktemp("site")), Node("lab-a"), Node("lab-b")
    site.set(PLANTED)
    site.run("all").succeeded()
    release, start, start_of_replica = node.release, node.start, replica.start
    site.run("lab-a", playbook="calibrate.yml").failed("llama_allow_downtime=true")
    assert "would - stop the server" in site.run("all", "--check", playbook="calibrate.yml").succeeded().text
    assert node.start == start

    running = site.start("all", playbook="calibrate.yml", calibrate_minutes=7)
    node.wait_for(TRIAL)
    assert clients.chat(clients.client_of("lab-gate"), tokens=2).choices
    run = running.finish().succeeded()
    print(run.output)
    assert (node.answers(), node.release, node.start != start, replica.start) == (True, release, True, start_of_replica)
    assert "min left" in run.text and "code edit" in (site.folder / "output/calibration.html").read_text()
    return (site.folder / "llamafleet.lock").read_text()


def test_a_planted_gain_is_found_and_applied_once_the_user_leaves_it_open(site, calibrated_lock, node):
    (site.folder / "llamafleet.lock").write_text(calibrated_lock)
    assert int(winners(site)["--threads"]) <= os.cpu_count()
    site.set(PLANTED)
    assert "your own settings win" in site.run("all").succeeded().text
    site.set(OPEN)
    assert "as calibrate.yml measured that to be faster" in site.run("all").succeeded().text
    for each in (node, Node("lab-b")):
        assert {flag: each.value_of(flag) for flag in winners(site)} == winners(site)
    assert site.run("all").succeeded().changed == 0
    site.run("all", playbook="lock.yml").succeeded()
    assert "--threads" in winners(site)


@pytest.mark.slow
def test_a_stale_entry_is_named_and_left_unused(site, calibrated_lock, node):
    lock = site.folder / "llamafleet.lock"
    lock.write_text(calibrated_lock)
    site.set(OPEN)
    site.run("all").succeeded()
    release, edited = node.release, yaml.safe_load(calibrated_lock)
    for entry in edited["calibrations"].values():
        entry["engine"] = "archive-000000000000"
    lock.write_text(yaml.safe_dump(edited))
    assert "is stale, as its engine has changed" in site.run("all").succeeded().text
    assert node.release != release
    lock.write_text(calibrated_lock)
    assert "stale" not in site.run("all").succeeded().text
    assert node.release == release


@pytest.mark.slow
def test_a_drained_server_of_a_real_model_needs_no_replica_and_stays_drained(site, node, stays_up):
    site.set(REAL, a={"state": "drained"})
    site.run("all").succeeded()
    with stays_up(node, restarts=True):
        assert "measured on lab-a" in site.run("lab-a", playbook="calibrate.yml", calibrate_minutes=4).succeeded().text
    assert "lab-a drained" in site.run("all", playbook="status.yml").succeeded().text


@pytest.mark.slow
def test_the_only_server_of_a_run_is_stopped_if_downtime_is_allowed(site, stays_up):
    site.set(USUAL)
    site.run("all").succeeded()
    with stays_up(Node("lab-b"), restarts=True):
        run = site.run("lab-b", playbook="calibrate.yml", calibrate_minutes=1, allow_downtime=True)
    assert "measured on lab-b" in run.succeeded().text
    site.run("all", playbook="status.yml").succeeded()


def start_trials(site, node):
    site.set(USUAL)
    site.run("all").succeeded()
    running = site.start("all", playbook="calibrate.yml", calibrate_minutes=1)
    node.wait_for(TRIAL)
    return running


def returns_to(release, node):
    node.wait_until_it_answers(150)
    assert (node.release, node.sh(f"{TRIAL} || true")) == (release, "")


def test_status_tells_of_the_trials_and_a_job_that_dies_gives_the_server_back(site, node):
    running, release = start_trials(site, node), node.release
    node.sh(f"{JOB} --signal=STOP")  # or the trials might end first
    status = site.run("all", playbook="status.yml").failed("stopped for calibrate.yml's trials")
    assert "systemctl start" not in status.text
    site.run("all", "--check", playbook="calibrate.yml").failed("stopped for calibrate.yml's trials")
    running.kill()
    node.sh(f"{JOB} --signal=KILL")
    returns_to(release, node)


@pytest.mark.slow
@pytest.mark.parametrize("mishap", ["controller", "power"])
def test_the_node_returns_to_its_release(site, node, mishap):
    running, release = start_trials(site, node), node.release
    running.kill()
    if mishap == "power":
        hosts.power_cut(node.name)
    returns_to(release, node)
