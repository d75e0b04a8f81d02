"""Each blow at each stage. The node must end on a working release, and the next run must finish the job."""

import contextlib
import itertools

import pytest

import lab
from lab.fleet import Node, fresh_model, project_with_unit

MIB = 2**20
FILE = "*/fresh-F16.gguf"
BLOWS = ["controller killed", "ssh dropped", "power cut"]
# The real server, behind a gate that holds up a start for as long as a test wants.
GATED_SERVER = """#!/bin/sh
case "$*" in *--help* | *--version*) ;; *) while [ -e /run/hold ]; do sleep 0.1; done ;; esac
exec /opt/llama-engine/llama-server "$@"
"""
GATED = {"engine": "existing", "engine_path": "/opt/gated/llama-server"}
serial_numbers = itertools.count()


@pytest.fixture
def node():
    return Node("lab-cut")


def strike(blow, node, running):
    if blow == "controller killed":
        running.kill()
    elif blow == "ssh dropped":
        node.sh("systemctl stop ssh; pkill -KILL -x sshd || true")
        running.wait_for("lost the connection")
        node.sh("systemctl start ssh")
    elif blow == "job killed":
        node.sh("systemctl kill --signal=KILL 'llamafleet-job-*'")
    else:
        lab.power_cut(node.name)


def outcome_of(blow, running):
    """A run outlives a dropped link. Any other blow fails it, with a word on what to do."""
    if blow == "ssh dropped":
        running.finish().succeeded()
    elif blow != "controller killed":
        running.finish().failed("Run the playbook again")


@pytest.mark.parametrize("blow", BLOWS)
def test_during_a_download(fleet, node, tmp_path, blow):
    model, checksum = fresh_model(tmp_path, mebibytes=60)
    lab.control.fault(FILE, rate=5 * MIB, times=None)
    running = fleet.start(node.name, model=model)
    running.wait_for("fetching fresh-F16.gguf")
    strike(blow, node, running)
    outcome_of(blow, running)
    node.wait_until_it_answers()
    fleet.run(node.name, model=model).succeeded()
    assert node.sh(f"sha256sum {node.release}/model/*").split()[0] == checksum
    assert lab.control.bytes_served(FILE) < 1.2 * (tmp_path / "fresh-F16.gguf").stat().st_size


@pytest.mark.parametrize("blow", BLOWS)
def test_during_a_build(fleet, node, blow):
    source = {"engine": "source", "cmake_options": f"LLAMA_USE_PREBUILT_UI=OFF UNUSED={next(serial_numbers)}"}
    running = fleet.start(node.name, **source)
    running.wait_for("compiling, ", timeout=300)
    strike(blow, node, running)
    outcome_of(blow, running)
    node.wait_until_it_answers()
    fleet.run(node.name, **source).succeeded()
    assert "/engines/source-" in node.arguments[0]
    checkouts = [request for request in lab.control.requests(service="git") if request.sent > MIB]
    assert len(checkouts) == (2 if blow == "power cut" else 1)


def test_a_compiler_that_is_killed_is_reported_as_short_of_memory(fleet, node, stays_up):
    options = "LLAMA_USE_PREBUILT_UI=OFF GGML_CCACHE=OFF"  # so that there is a compiler to kill
    with stays_up(node):
        running = fleet.start(node.name, engine="source", cmake_options=options)
        running.wait_for("compiling, ", timeout=300)
        assert node.sh("systemctl show --value -p OOMPolicy 'llamafleet-job-engine-*'") == "continue"
        node.wait_for("pkill -KILL -x cc1plus; ! pgrep -x ninja")
        running.finish().failed("The compiler was killed for lack of memory")


@contextlib.contextmanager
def held_at(stage, node):
    """Yields a function that waits until a switch has reached the stage, and holds it there until the block ends."""
    in_state = f"systemctl show -p SubState {node.unit} | grep -qx SubState="

    def reach():
        node.wait_for(in_state + ("stop" if stage == "draining" else "start-post"))
        if stage == "proving":  # the new server is up, and has not been made current
            node.sh(f"kill -STOP {node.show('ControlPID')}; rm /run/hold")
            node.wait_for("curl -sf localhost:8080/health")

    if stage == "draining":
        with node.kept_busy():
            yield reach
    else:
        node.sh("touch /run/hold")
        yield reach
    node.sh(f"rm -f /run/hold; systemctl kill --signal=CONT {node.unit} || true")


@pytest.fixture(scope="module")
def gated(fleet):
    node = Node("lab-cut")
    node.install_engine_by_hand()
    node.write(GATED["engine_path"], GATED_SERVER, mode="755")
    fleet.run(node.name, **GATED).succeeded()


@pytest.mark.parametrize("stage", ["draining", "loading", "proving"])
@pytest.mark.parametrize("blow", [*BLOWS, "job killed"])
def test_during_a_switch(fleet, node, gated, blow, stage):
    before, alias = node.model, f"tiny-{next(serial_numbers)}"
    with held_at(stage, node) as reach:
        running = fleet.start(node.name, alias=alias, **GATED)
        reach()
        strike(blow, node, running)
    outcome_of(blow, running)
    node.wait_for("! systemctl list-units --plain 'llamafleet-job-*' | grep -q job-switch")
    node.wait_until_it_answers()
    withdrawn = blow in ("power cut", "job killed")
    assert node.model == (before if withdrawn else alias)
    fleet.run(node.name, alias=alias, **GATED).succeeded()
    assert node.model == alias


def test_a_bad_release_is_undone_with_the_controller_gone(fleet, node, gated, stays_up):
    with stays_up(node, restarts=True):
        with held_at("loading", node) as reach:
            running = fleet.start(node.name, args="-ctv q8_0", flash_attn="off", **GATED)
            reach()
            running.kill()
        node.wait_until_it_answers()


@pytest.mark.parametrize("blow", ["job killed", "power cut"])
def test_during_the_trial_of_a_unit_file(fleet, node, gated, tmp_path, blow):
    with held_at("loading", node) as reach:
        running = fleet.start(node.name, project=project_with_unit(tmp_path, "Nice=1"), **GATED)
        reach()
        assert node.show("Nice") == "1"
        strike(blow, node, running)
    outcome_of(blow, running)
    node.wait_until_it_answers()
    assert (node.show("Nice"), node.show("FragmentPath")) == ("0", "/etc/systemd/system/llamafleet@.service")


def test_two_runs_at_once_with_the_same_settings_share_the_work(fleet, node, tmp_path):
    model, _ = fresh_model(tmp_path, mebibytes=40)
    lab.control.fault(FILE, rate=10 * MIB, times=None)
    for running in [fleet.start(node.name, model=model) for _ in range(2)]:
        running.finish().succeeded()
    assert lab.control.bytes_served(FILE) < 1.3 * (tmp_path / "fresh-F16.gguf").stat().st_size
    assert fleet.run(node.name, model=model, verify=True).succeeded().changed == 0


def test_two_runs_at_once_with_different_settings_leave_one_of_them_whole(fleet, node, tmp_path):
    wishes = {alias: {"alias": alias, "model": fresh_model(tmp_path / alias)[0]} for alias in ("one", "other")}
    runs = [running.finish() for running in [fleet.start(node.name, **wish) for wish in wishes.values()]]
    assert any(run.status == 0 for run in runs)
    assert all(run.status == 0 or "again" in run.text for run in runs), [run.output for run in runs]
    assert fleet.run(node.name, verify=True, **wishes[node.model]).succeeded().changed == 0
