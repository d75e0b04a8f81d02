"""A new version of the collection brings a new agent, which every hook of the unit runs."""

import pytest

import lab
from lab.fleet import KEY, Node, project_with_hook

SHARED = "sha256sum /usr/local/sbin/llamafleet"


@pytest.fixture
def nodes():
    return [Node("lab-1"), Node("lab-2")]


def agent_of(node):
    return node.sh(f"readlink -e {node.release}/agent")


@pytest.mark.parametrize("pipelining", ["true", "false"])
def test_the_agent_reads_its_node_behind_a_password_and_a_talkative_sudo(fleet, nodes, pipelining):
    node, login = nodes[0], [f"-e=ansible_pipelining={pipelining}", "-e=ansible_become_password=lab-password"]
    fleet.run(node.name).succeeded()
    node.sh("echo nvidia:lab-password | chpasswd")
    node.write("/etc/sudoers.d/z-password", "nvidia ALL=(ALL) PASSWD: ALL\n", "440")
    node.write("/usr/local/bin/sudo", '#!/bin/sh\n/usr/bin/sudo "$@" && echo "Goodbye {from} the board"\n', "755")
    try:
        run = fleet.run(node.name, "-vvv", *login).succeeded()
    finally:
        node.sh("rm /etc/sudoers.d/z-password /usr/local/bin/sudo")
    assert (run.changed, "Using module file" in run.output, "Goodbye" in run.output) == (0, False, True)
    assert KEY not in run.output
    assert node.sh(f"grep -rlsF -D skip {KEY} /home /tmp || true") == ""


def test_a_damaged_agent_is_not_run_but_replaced(fleet, nodes):
    node = nodes[0]
    agent = agent_of(node)
    node.write(agent, "#!/bin/sh\ntouch /run/damaged-agent-$1\n", "755")
    fleet.run(node.name).succeeded()
    assert node.sh("find /run -maxdepth 1 -name damaged-agent-read") == ""
    node.sh(f"cmp {agent} /usr/local/sbin/llamafleet")
    assert node.answers()


@pytest.mark.parametrize("hook", ["pick", *(pytest.param(x, marks=pytest.mark.slow) for x in ("serve", "commit"))])
def test_a_broken_agent_stops_at_the_first_node_which_serves_after_a_reboot_too(fleet, nodes, stays_up, tmp_path, hook):
    before = [(agent_of(node), node.sh(SHARED)) for node in nodes]
    with stays_up(nodes[0], restarts=True), stays_up(nodes[1]):
        run = fleet.run("lab-1,lab-2", project=project_with_hook(tmp_path, hook, "planted"))
    run.failed("for a change of the agent", f"the agent crashed in {hook}: NameError", "serving again", "lab-2 pending")
    assert [(agent_of(node), node.sh(SHARED)) for node in nodes] == before
    for node in nodes:
        lab.reboot(node.name)
    for node in nodes:
        node.wait_until_it_answers()


@pytest.mark.slow
def test_an_agent_that_cannot_stop_a_server_is_not_installed(fleet, nodes, stays_up, tmp_path):
    with stays_up(nodes[0]):
        fleet.run("lab-1", project=project_with_hook(tmp_path, "drain", "planted")).failed("NameError")


def test_a_good_agent_replaces_the_old_one_and_makes_no_new_release(fleet, nodes, stays_up, tmp_path):
    node, links = nodes[0], f"readlink {nodes[0].home}/previous || true"
    old, previous = agent_of(node), node.sh(links)
    with stays_up(node, restarts=True):
        fleet.run(node.name, project=project_with_hook(tmp_path, "pick", "pass")).succeeded()
    assert (agent_of(node) != old, node.sh(links)) == (True, previous)
    node.sh(f"cmp {agent_of(node)} /usr/local/sbin/llamafleet")
    fleet.run(node.name).succeeded()
    assert node.sh("ls /usr/local/lib/llamafleet/*") == old
