"""The build role with real nvcc. There is no driver, so the result is refused, as it must be."""

import json

import pytest

from lab.fleet import Node

LOG = "/var/lib/llamafleet/fleet-cache/build.log"


def with_cuda(version):
    node = Node("lab-cuda")
    node.sh(f"ln -sfn cuda-{version} /usr/local/cuda")
    return node


def test_an_orin_build_ends_with_orin_code_and_never_serves_from_the_cpu(fleet):
    node = with_cuda("12.6")  # as in JetPack 6
    run = fleet.run(node.name).failed("invalid device: CUDA0", "The node has no NVIDIA driver")
    assert "compiling, " in run.text
    engine = node.sh("ls -d /var/lib/llamafleet/engines/source-*")
    assert set(node.sh(f"strings {engine}/libggml-cuda.so | grep -oE -e '-arch sm_[0-9]+a?'").splitlines()) == {
        "-arch sm_87"
    }
    assert "not found" not in node.sh(f"ldd {engine}/llama-server")
    assert node.show("ActiveState") == "inactive"
    print(json.loads(node.sh(f"cat {engine}/manifest.json"))["build"])


@pytest.mark.parametrize("architecture", ["87-real", "110", "121a-real"])
def test_the_builds_for_jetpack_7_thor_and_spark_configure(fleet, architecture):
    node = with_cuda("13.0")
    node.sh(f"rm -f {LOG}")
    running = fleet.start(node.name, cuda_architectures=architecture)
    try:
        node.wait_for(f"grep -q 'Build files have been written' {LOG}", timeout=600)
    finally:
        node.sh("systemctl stop 'llamafleet-job-engine-*'")
        running.finish().failed("The engine job was killed")
    assert f"Using CMAKE_CUDA_ARCHITECTURES={architecture} " in node.sh(f"cat {LOG}")
