import re

import pytest

import lab
from lab.fleet import Node

ALL = "llama_nodes"
ENDLESS = {"args": "--context-shift"}  # lets a stream run for as long as a test needs


@pytest.fixture
def nodes():
    return [Node(name) for name in ("lab-1", "lab-2", "lab-3")]


def changed_in(play):
    (hosts,) = re.findall(r"^changed: \[(.*)\]$", play, re.MULTILINE)
    return hosts.split(", ")


def batches_of(run):
    plays = run.output.split("PLAY [Restart")[1:]
    return [changed_in(play) for play in plays]


def test_check_mode_tells_what_and_why_and_changes_nothing(fleet, nodes):
    snapshot = "find /var/lib/llamafleet /etc/systemd/system /usr/local/sbin -printf '%p %T@ %s\\n' | sort"
    before = [(node.sh(snapshot), node.start) for node in nodes]
    change = {"model": "lab/SmolLM2-135M-Instruct-GGUF", "engine": "source", "parallel": 2}
    run = fleet.run(ALL, "--check", "--diff", **change).succeeded()
    assert run.text.count("compile llama.cpp v1.1.0") == 1
    assert len(re.findall(r"copy llama.cpp v1.1.0 for cpu from lab-\d", run.text)) == len(nodes) - 1
    for told in ("144810528 bytes", "a change of engine, model", "+--parallel 2"):
        assert run.text.count(told) >= len(nodes), run.output
    assert [(node.sh(snapshot), node.start) for node in nodes] == before


def test_a_batch_never_holds_all_the_nodes_of_a_model(fleet, nodes):
    assert batches_of(fleet.run(ALL, serial="100%", **ENDLESS).succeeded()) == [["lab-1", "lab-2"], ["lab-3"]]


def test_the_first_failure_leaves_the_rest_untouched(fleet, nodes, stays_up):
    with stays_up(nodes[0], restarts=True), stays_up(nodes[1]), stays_up(nodes[2]):
        run = fleet.run(ALL, args="-ctv q8_0", flash_attn="off").failed(
            "lab-1 FAILED, old release serves tiny", "lab-2 pending", "lab-3 pending"
        )
    assert changed_in(run.output.split("PLAY [Restart")[0]) == ["lab-1", "lab-2", "lab-3"]


def test_a_node_finishes_its_requests_before_it_stops(fleet, nodes):
    node = nodes[0]
    with node.kept_busy() as cut:
        running = fleet.start(node.name, drain_timeout=2, **ENDLESS)
        node.wait_for(f"systemctl show -p SubState {node.unit} | grep -qx SubState=stop")
        assert not cut.wait(7)  # a server that was told to end would have been killed by then
    running.finish().succeeded()


@pytest.mark.slow
def test_but_only_up_to_the_limit(fleet, nodes):
    with nodes[0].kept_busy() as cut:
        fleet.run(nodes[0].name, **ENDLESS).succeeded()
        assert cut.wait(30)


def test_a_node_that_is_off_holds_up_no_other(fleet, nodes):
    nodes[0].sh("systemctl stop ssh; pkill -x sshd || true")
    try:
        run = fleet.run(ALL).failed("lab-1 UNREACHABLE", "lab-2 answering", "lab-3 answering")
    finally:
        nodes[0].sh("systemctl start ssh")
    assert batches_of(run) == [["lab-2"], ["lab-3"]]


@pytest.mark.slow
def test_nor_does_one_that_goes_off_between_staging_and_its_switch(fleet, nodes):
    lab.run("lab-1", "systemd-run --unit=hold flock /run/llamafleet/locks/switch sleep 60")
    running = fleet.start(ALL, parallel=2)
    running.wait_for("PLAY [Restart")
    nodes[1].sh("systemctl stop ssh; pkill -x sshd || true")
    nodes[0].sh("systemctl stop hold")
    try:
        running.finish().failed(
            "lab-1 answering", "lab-2 UNREACHABLE", "lab-3 answering", "became unreachable before its restart"
        )
    finally:
        nodes[1].sh("systemctl start ssh")
    assert [node.value_of("--parallel") for node in nodes] == ["2", "1", "2"]
