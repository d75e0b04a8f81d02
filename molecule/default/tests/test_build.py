import json

import pytest

import lab
from lab import source
from lab.fleet import Node

testinfra_hosts = ["lab-native"]


@pytest.fixture
def node():
    return Node("lab-native")


def test_the_engine_is_the_pinned_revision_and_can_be_moved(host, node):
    manifest = json.loads(host.file(f"{node.release}/engine/manifest.json").content)
    assert manifest["commit"] == source.commit()
    programs = [name for name in manifest["files"] if not name.startswith("lib")]
    assert programs == ["ggml-rpc-server", "llama-quantize", "llama-server"]
    assert "version:" in node.sh(f"cp -rH {node.release}/engine /tmp/moved && /tmp/moved/llama-server --version 2>&1")
    assert "/var/lib" not in node.sh("ldd /tmp/moved/llama-server && rm -r /tmp/moved")


@pytest.mark.parametrize(
    ("settings", "compiles"),
    [({"cmake_options": "-DGGML_OPENMP=OFF"}, True), ({"parallel": 2, "model": "lab/tiny-GGUF:Q8_0"}, False)],
)
def test_it_rebuilds_only_when_an_input_changes(fleet, node, settings, compiles):
    assert ("compile llama.cpp" in fleet.run(node.name, "--check", **settings).succeeded().text) == compiles


def test_a_failed_compile_shows_the_compilers_error(fleet, node):
    started = node.start
    fleet.run(node.name, version="broken").failed("failed while compiling", "this_was_never_declared", "server.cpp:1")
    assert node.start == started


def test_an_unknown_version_gets_the_nearest_tags(fleet, node):
    fleet.run(node.name, version="v1.0.9").failed("no tag or commit v1.0.9", "v1.0.0")


@pytest.mark.slow
def test_an_existing_engine_in_a_home_folder(fleet, node):
    build = "/home/nvidia/llama.cpp/build/bin"
    node.sh(f"mkdir -p {build} && cp -r {node.release}/engine/l* {build} && chown -R nvidia: /home/nvidia")
    node.sh("chmod 700 /home/nvidia")
    before = node.sh(f"ls -l --full-time {build}")
    existing = {"engine": "existing", "engine_path": f"{build}/llama-server"}
    fleet.run(node.name, **existing).succeeded()
    assert "/engines/existing-" in node.arguments[0]
    assert node.sh(f"ls -l --full-time {build}") == before
    node.sh(f"touch {build}/libllama-server-impl.so")
    assert "use the existing" in fleet.run(node.name, "--check", **existing).text
    fleet.run(node.name).succeeded()
    assert lab.control.requests(service="git") == []
