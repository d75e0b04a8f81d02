"""Real systemd and reboots. NVIDIA's two tools are stand-ins, as no lab host is a Jetson."""

from pathlib import Path

import pytest

import lab
from lab.fleet import Node

STAND_INS = Path(lab.__file__).parent / "jetson"
GOVERNORS = "cat /sys/devices/system/cpu/cpufreq/policy*/scaling_governor | sort -u"


@pytest.fixture
def node():
    node = Node("lab-spare")
    node.write("/etc/nvpmodel.conf", (STAND_INS / "nvpmodel.conf").read_text())
    for tool in ("nvpmodel", "jetson_clocks"):
        node.write(f"/usr/sbin/{tool}", (STAND_INS / tool).read_text(), mode="755")
    return node


def tuning_of(node):
    ollama = node.sh("systemctl is-enabled ollama; systemctl is-active ollama; true").split()
    return [node.sh("nvpmodel -q").split()[3], node.sh(GOVERNORS), node.sh("jetson_clocks --show"), *ollama]


def test_tuning_lasts_across_a_reboot_and_is_undone(fleet, node):
    node.start_rival("ollama", 11434)
    before = tuning_of(node)
    tuning = {"power_mode": "maxn super", "cpu_governor": "Performance", "jetson_clocks": "yes", "stop_ollama": True}
    tuned = ["MAXN_SUPER", "performance", "pinned", "disabled", "inactive"]

    fleet.run(node.name, port=11434, **tuning).succeeded()
    assert tuning_of(node) == tuned
    lab.reboot(node.name)
    node.wait_for("systemctl is-active llamafleet-tuning llamafleet@default | grep -c ^active | grep -q 2")
    assert tuning_of(node) == tuned
    assert fleet.run(node.name, port=11434, **tuning).succeeded().changed == 0

    fleet.run(node.name).succeeded()
    node.wait_for("curl -sf localhost:11434")
    assert tuning_of(node) == before
    node.sh("systemctl disable --now ollama")


@pytest.mark.slow
def test_a_mode_that_takes_a_reboot_needs_permission(fleet, node):
    fleet.run(node.name, power_mode="7W").failed("requires a reboot", "llama_allow_reboot")
    assert node.answers()
    for settings, mode in [({"power_mode": "7W"}, "7W"), ({}, "25W")]:
        running = fleet.start(node.name, allow_reboot=True, **settings)
        node.wait_for("test -e /run/reboot-requested")
        lab.reboot(node.name)  # a container cannot start itself again
        running.finish().succeeded()
        assert tuning_of(node)[0] == mode
        assert node.answers()


def test_a_shared_memory_board_frees_its_page_cache_before_a_load(fleet, node):
    assert node.sh("cat /run/lab/drop_caches") == ""
    node.write("/etc/dgx-release", 'DGX_NAME="DGX Spark"\n')
    try:
        fleet.run(node.name, backend="auto").failed("The NVIDIA GPU cannot be used")
        fleet.run(node.name).succeeded()
    finally:
        node.sh("rm /etc/dgx-release")
    assert node.sh("cat /run/lab/drop_caches") == "3"
