"""The real Vulkan backend on Mesa's software device, which can be taken away and given back."""

import pytest

import lab
from lab.fleet import Node

PLUG_IN = "install -D -m 644 /usr/share/vulkan/icd.d/lvp_icd.*.json /opt/driver/lvp.json"
UNPLUG = "rm /opt/driver/lvp.json"


@pytest.fixture
def node():
    node = Node("lab-vulkan")
    node.sh(PLUG_IN)
    return node


@pytest.fixture
def serving(fleet, node):
    fleet.run(node.name).succeeded()


def test_a_device_that_is_present_is_named_and_used(fleet, node):
    assert "answering tiny Vulkan0" in fleet.run(node.name).succeeded().text
    assert node.value_of("--device") == "Vulkan0"
    assert "Vulkan0 model buffer size" in node.sh(f"journalctl -u {node.unit}")


def test_a_change_is_refused_while_the_device_is_gone(fleet, node, serving):
    started = node.start
    node.sh(UNPLUG)
    fleet.run(node.name, parallel=2).failed("invalid device: Vulkan0", "does not find the GPU", "Nothing was restarted")
    assert node.start == started
    assert node.answers()


def test_a_device_that_is_missing_at_boot_is_waited_for_and_the_cpu_is_never_used(fleet, node, serving):
    node.sh(UNPLUG)
    lab.reboot(node.name)
    node.wait_for(f"[ $(journalctl -b -u {node.unit} | grep -c 'invalid device: Vulkan0') -ge 2 ]")
    assert not node.answers()
    fleet.run(node.name).failed("It keeps failing", "does not find the GPU")
    node.sh(PLUG_IN)
    node.wait_until_it_answers(timeout=180)


def test_a_source_build_needs_newer_headers(fleet, node):
    fleet.run(node.name, engine="source").failed("Vulkan headers", "Nothing was changed")


@pytest.mark.soak
def test_with_them_a_source_build_finds_the_device(fleet, node):
    """It is not served: this revision crashes on Debian 12's Mesa while it loads, outside our unit too."""
    node.sh("cp -r /opt/vulkan-sdk/include/v* /usr/local/include")
    fleet.run(node.name, playbook="molecule/gpu/build.yml", engine="source").succeeded()
    environment = "VK_DRIVER_FILES=/opt/driver/lvp.json GGML_VK_VISIBLE_DEVICES=0"
    assert "Vulkan0: llvmpipe" in node.sh(
        f"{environment} /var/lib/llamafleet/engines/source-*/llama-server --list-devices"
    )
