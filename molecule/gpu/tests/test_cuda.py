"""The build role with real nvcc. There is no driver, so the result is refused, as it must be."""

import json
import re
import struct

import pytest

from lab.common import podman
from lab.fleet import Node
from lab.hosts import container

LOG = "/var/lib/llamafleet/fleet-cache/build.log"
MACHINE_CODE = 2  # 1 is PTX


def with_cuda(version):
    node = Node("lab-cuda")
    node.sh(f"ln -sfn cuda-{version} /usr/local/cuda")
    return node


def device_code(library):
    """The kind and the architecture of each entry in its fat binaries. nvcc 12.6 compresses all but their headers."""
    for found in re.finditer(re.escape(struct.pack("<IHH", 0xBA55ED50, 1, 16)), library):
        at = found.start() + 16
        end = at + struct.unpack_from("<Q", library, found.end())[0]
        while at < end:
            kind, header, size, architecture = struct.unpack_from("<H2xIQ12xI", library, at)
            yield kind, architecture
            at += header + size


@pytest.mark.soak
def test_an_orin_build_ends_with_orin_code_and_never_serves_from_the_cpu(fleet, tmp_path):
    node = with_cuda("12.6")  # as in JetPack 6
    run = fleet.run(node.name).failed("invalid device: CUDA0", "The node has no NVIDIA driver")
    assert "compiling, " in run.text
    engine = node.sh("ls -d /var/lib/llamafleet/engines/source-*")
    library = node.sh(f"readlink -e {engine}/libggml-cuda.so")
    podman("cp", f"{container(node.name)}:{library}", tmp_path / "library")
    assert set(device_code((tmp_path / "library").read_bytes())) == {(MACHINE_CODE, 87)}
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
