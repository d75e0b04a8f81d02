"""With ten full contexts, the real model needs more than one host has."""

import contextlib
import json
import shlex
import time

import pytest

import lab
from lab import clients, hosts
from lab.common import wait_until
from lab.fleet import Node, Site
from lab.promises import BAD
from lab.tiny import write_model

LARGE = {"model": lab.models.SMOLLM, "alias": "smol", "ctx_size": 8192, "parallel": 10, "args": "-ctk f16"}
SPLIT = LARGE | {"workers": "lab-worker"}
UPGRADED = SPLIT | {"env": {"RELEASE": "2"}}
RECOVERY_SECONDS = 120


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    return Site("split", tmp_path_factory.mktemp("site"))


@pytest.fixture
def head():
    return Node("lab-head")


@pytest.fixture
def worker():
    return Node("lab-worker")


def answers():
    with contextlib.suppress(Exception):
        client = clients.client_of("lab-gate").with_options(timeout=20)
        reply = clients.chat(client, "What is the capital of France?", "smol", 16, temperature=0)
        return "Paris" in reply.choices[0].message.content
    return False


def running(worker):
    """The port of each worker that runs, by its process."""
    listed = worker.sh("pgrep -af '[g]gml-rpc-server' || true").splitlines()
    return {words[0]: words[words.index("--port") + 1] for words in map(str.split, listed)}


def port_of(head):
    return head.value_of("--rpc").rpartition(":")[2]


def connects(source, target, port):
    script = f"import socket; s = socket.socket(); s.settimeout(2); print(s.connect_ex(('{target.address}', {port})))"
    return source.sh(f"python3 -c {shlex.quote(script)}") == "0"


def recovers_by_itself(head, since):
    """No client asks until the head has started again, so its first request must not be the one that finds out."""
    began = time.monotonic()
    wait_until(lambda: head.start != since and head.show("ActiveState") == "active", "a restart", RECOVERY_SECONDS)
    assert answers()
    print(f"answered after {time.monotonic() - began:.0f} s")


@pytest.fixture
def bare(site):
    site.set()
    (site.folder / "llamafleet.lock").unlink(missing_ok=True)
    if Node("lab-head").sh("ls /var/lib | grep llamafleet || true"):
        site.run("all", playbook="uninstall.yml", remove_models=True).succeeded()


@pytest.fixture
def split(site):
    site.set(SPLIT)
    site.run("all", remove_instances=True).succeeded()


def test_one_host_refuses_what_two_serve_and_only_the_head_reaches_the_worker(site, bare, head, worker):
    site.set(head=LARGE)
    site.run("all", "--check").failed("does not fit in memory", "Set llama_workers=lab-worker")
    site.set(SPLIT)
    assert "start a worker on" in site.run("all", "--check").succeeded().text
    run = site.run("all").succeeded()
    assert ("is closed to lab-gate, as it must be" in run.text, run.warnings, answers()) == (True, [], True)
    ((process, port),) = running(worker).items()
    assert worker.sh("ls /var/lib/llamafleet/models") == ""
    for node, pid in ((head, head.show("MainPID")), (worker, process)):
        peak = int(node.sh(f"awk '/VmHWM/ {{print $2}}' /proc/{pid}/status")) * 1024
        planned = json.loads(node.sh("cat /var/lib/llamafleet/instances/*/current/manifest.json"))["memory"]["main"]
        print(f"{node.name}: {peak >> 20} MiB of {planned >> 20} planned")
        assert 0.6 * planned < peak <= planned
    assert not connects(Node("lab-gate"), worker, port)
    assert not connects(worker, worker, port)
    assert site.run("all").succeeded().changed == 0


def test_an_upgrade_a_failed_upgrade_and_a_rollback_move_both(site, split, head, worker):
    first = port_of(head)
    site.set(UPGRADED)
    site.run("all").succeeded()
    second, before = port_of(head), running(worker)
    assert (list(before.values()), answers()) == ([second], True) and second != first
    site.set(SPLIT | {"env": {"RELEASE": "3"}, "args": "-ctk f16 --override-kv llama.block_count=int:99"})
    site.run("all").failed("smol did not start", "The previous release is serving again")
    assert (running(worker), port_of(head), answers()) == (before, second, True)
    site.run("all", playbook="rollback.yml").succeeded()
    assert (list(running(worker).values()), port_of(head), answers()) == ([first], first, True)


@pytest.mark.slow
def test_status_names_a_worker_that_is_down_and_the_model_returns_with_it(site, split, head, worker):
    start, unit = head.start, worker.sh("systemctl list-units --plain --no-legend 'llamafleet@*' | cut -d' ' -f1")
    worker.sh(f"systemctl stop {unit}")
    site.run("all", playbook="status.yml").failed("Its worker lab-worker is at fault")
    worker.sh(f"systemctl start {unit}")
    recovers_by_itself(head, start)


@pytest.mark.slow
@pytest.mark.parametrize(("limit", "flag"), [("all", "--extra-vars=llama_hosts=lab-worker"), ("lab-worker", "--check")])
def test_a_worker_in_use_is_not_uninstalled_without_its_head(site, split, worker, limit, flag):
    before = running(worker)
    site.run(limit, flag, playbook="uninstall.yml").failed("This node is a worker of lab-head")
    assert (running(worker), answers()) == (before, True)


@pytest.mark.slow
@pytest.mark.parametrize("signal", ["KILL", "STOP"])
def test_a_worker_that_crashes_or_freezes_is_replaced(split, head, worker, signal):
    start = head.start
    worker.sh(f"kill -{signal} {' '.join(running(worker))}")
    recovers_by_itself(head, start)


@pytest.mark.slow
@pytest.mark.parametrize(
    "order", [["lab-worker"], ["lab-head"], ["lab-head", "lab-worker"], ["lab-worker", "lab-head"]]
)
def test_power_cuts_in_any_order(split, head, worker, order):
    start = head.start
    for name in order:  # the other hears nothing of it
        Node(name).sh(f"ip rule add to {(worker if name == head.name else head).address} blackhole")
    for name in order:
        hosts.power_cut(name)
    recovers_by_itself(head, start)


@pytest.mark.slow
def test_a_part_of_the_unit_is_not_changed_alone(site, split, head, worker):
    site.set(head=UPGRADED)
    start, before = head.start, running(worker)
    site.run("lab-head,lab-gate").failed("Its worker lab-worker was not read")
    assert site.run("lab-worker").succeeded().changed == 0
    assert (head.start, running(worker)) == (start, before)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("hole", "told"),
    [("IPAddressDeny=", "cannot keep other hosts from it"), ("IPAddressAllow={}", "lab-gate can connect to")],
)
def test_a_port_that_is_not_fenced_is_refused(site, split, head, worker, hole, told):
    path, start, before = "/etc/systemd/system/llamafleet@.service.d/z.conf", head.start, running(worker)
    worker.write(path, f"[Service]\n{hole.format(Node('lab-gate').address)}\n")
    site.set(SPLIT | {"env": {"RELEASE": "4"}})
    try:
        site.run("all").failed(told, "Its worker lab-worker is not ready")
    finally:
        worker.sh(f"rm -r $(dirname {path}); systemctl daemon-reload")
    assert (head.start, running(worker), answers()) == (start, before, True)


@pytest.mark.slow
def test_a_worker_serves_beside_what_it_lends_and_leaves_nothing(site, head, worker):
    site.set(head=SPLIT, worker={"instances": {"own": {"ctx_size": 512}}})
    site.run("all").succeeded()
    assert (answers(), Node("lab-worker", "own").answers()) == (True, True)
    site.run("all", playbook="lock.yml").succeeded()
    assert site.run("all").succeeded().changed == 0
    for context in (512, 1024):
        site.set(head=LARGE | {"ctx_size": context}, worker={"instances": {"own": {"ctx_size": 512}}})
        site.run("all").succeeded()
        assert (running(worker), answers()) == ({}, True)
    assert worker.sh("ls /var/lib/llamafleet/instances") == "own"
    site.set(head=SPLIT, worker={"remove_instances": True})
    site.run("all").succeeded()
    site.run("all", playbook="uninstall.yml").succeeded()
    assert (running(worker), worker.sh("find /etc/systemd -name '*llamafleet*'")) == ({}, "")


def test_a_server_becomes_the_worker_of_a_new_head_only_once_that_head_answers(site, bare, head, worker, tmp_path):
    tiny, gateway = {"alias": "tiny", "ctx_size": 512}, clients.client_of("lab-gate")
    site.set(tiny)
    site.run("lab-worker,lab-gate").succeeded()
    release, start = worker.release, worker.start
    taken_over = tiny | {"workers": "lab-worker", "remove_instances": True}

    write_model(tmp_path / "other.gguf", "F16", seed=7)
    site.set(taken_over, head={"model": str(tmp_path / "other.gguf"), "args": BAD})
    with clients.loses_no_request(gateway, "tiny"):
        site.run("all").failed("tiny did not start")
    assert (worker.release, worker.start) == (release, start)
    worker.sh(f"test -s {release}/model/tiny-F16.gguf")

    site.set(taken_over)
    site.run("all").succeeded()
    assert (head.answers(), worker.answers(), clients.chat(gateway).model) == (True, False, "tiny")
    assert list(running(worker).values()) == [port_of(head)]
