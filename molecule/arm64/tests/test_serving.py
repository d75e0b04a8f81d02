"""The main job on an arm64 kernel, with an arm64 llama-server."""

import tarfile

import lab
from lab import engine
from lab.common import FILES_URL, sha256
from lab.fleet import Node

VM = "lab-vm"
LIMIT = "/run/systemd/system/llamafleet@default.service.d/limit.conf"


def test_the_server_is_sandboxed_on_an_arm64_kernel_and_the_next_run_is_quiet(fleet):
    node = Node(VM)
    assert node.sh("uname -m; stat -f -c %T /sys/fs/cgroup").split() == ["aarch64", "cgroup2fs"]
    assert node.sh(f"grep Seccomp: /proc/{node.show('MainPID')}/status").split() == ["Seccomp:", "2"]
    assert fleet.run(VM).succeeded().changed == 0


def test_an_upgrade_and_its_rollback(fleet, tmp_path):
    node, newer = Node(VM), tmp_path / "arm64-newer.tar"
    first = node.arguments[0]
    with tarfile.open(engine.arm64_archive()) as old, tarfile.open(newer, "w") as new:
        for member in old:
            new.addfile(member, old.extractfile(member))
    lab.share(newer)
    fleet.run(VM, archive_url=f"{FILES_URL}/{newer.name}", archive_sha256=sha256(newer)).succeeded()
    assert node.arguments[0] != first
    fleet.run(VM, playbook="rollback.yml").succeeded()
    assert node.arguments[0] == first
    assert node.answers()


def test_a_release_that_the_kernel_kills_for_memory_is_undone(fleet, stays_up):
    node = Node(VM)
    node.write(LIMIT, "[Service]\nMemoryMax=150M\n")  # the plan does not know of this limit
    node.sh("systemctl daemon-reload")
    try:
        with stays_up(node, restarts=True):
            run = fleet.run(VM, ctx_size=4096, parallel=96)
            run.failed("for lack of memory", "The previous release is serving again")
        assert "(llama-server)" in node.sh("dmesg --read-clear | grep 'Memory cgroup out of memory: Killed'")
    finally:
        node.sh(f"rm {LIMIT}; systemctl daemon-reload")


def test_the_server_returns_after_another_program_has_used_up_the_memory(stays_up):
    node = Node(VM)
    with stays_up(node, restarts=True):
        before = node.start
        hog = "pages = [bytes([1]) * 2**20 for _ in range(2000)]"
        node.sh(f"systemd-run --wait -p OOMScoreAdjust=-600 python3 -c '{hog}' || true")
        assert "(llama-server)" in node.sh("dmesg | grep 'Out of memory: Killed' | head -n 1")
        node.wait_for(f"test $(systemctl show --value -p InvocationID {node.unit}) != {before}")
        node.wait_until_it_answers(timeout=240)
