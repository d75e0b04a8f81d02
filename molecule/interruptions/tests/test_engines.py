"""A change of engine or runtime is a release like any other."""

import pytest

import lab
from lab.fleet import Node

FAILS_AT_LOAD = {"args": "-ctv q8_0", "flash_attn": "off"}
# The older build crashes on that one, and may then lose the end of its log. On this one it exits in order.
LACKS_TENSORS = {"args": "--override-kv llama.block_count=int:99"}
OLD = {"engine": "existing", "engine_path": f"{lab.CACHE}/old-engine/bin/llama-server"}
DOCKER = {"runtime": "docker"}


@pytest.fixture
def node():
    return Node("lab-cut")


def test_from_the_current_build_to_an_older_one_and_back_with_the_same_flags(fleet, node, stays_up):
    with stays_up(node, restarts=True):
        fleet.run(node.name, **OLD, **LACKS_TENSORS).failed("does not hold what this engine expects", "serving again")
    with stays_up(node):
        fleet.run(node.name, **OLD, args="--cors-origins localhost").failed("no flag --cors-origins")
    fleet.run(node.name, **OLD, args="--load-mode mlock").succeeded()
    assert {"--no-mmap", "--mlock"} <= set(node.arguments)
    with stays_up(node, restarts=True):
        fleet.run(node.name, **FAILS_AT_LOAD).failed("serving again")
    fleet.run(node.name, args="--no-mmap --mlock").succeeded()
    assert node.value_of("--load-mode") == "mlock"
    fleet.run(node.name, playbook="rollback.yml").succeeded()
    assert node.arguments[0] == OLD["engine_path"]
    fleet.run(node.name).succeeded()


def test_from_native_to_docker_and_back(fleet, node, stays_up):
    with stays_up(node):
        fleet.run(node.name, **DOCKER, image=f"{lab.REGISTRY}/llama.cpp:none").failed("Cannot pull", "llama_image")
    with stays_up(node, restarts=True):
        fleet.run(node.name, **DOCKER, **FAILS_AT_LOAD).failed("needs flash attention", "serving again")
    assert node.sh("docker ps --all --quiet") == ""

    fleet.run(node.name, **DOCKER).succeeded()
    with stays_up(node, restarts=True):
        fleet.run(node.name, **FAILS_AT_LOAD).failed("serving again")
    assert node.sh("docker ps --format '{{.Names}}'") == "llamafleet-default"
    lab.power_cut(node.name)
    node.wait_until_it_answers()

    fleet.run(node.name).succeeded()
    assert node.sh("docker ps --all --quiet") == ""
    assert node.sh("docker images --quiet") != ""  # the way back
    fleet.run(node.name, parallel=2).succeeded()
    assert node.sh("docker images --quiet") == ""
