"""A stand-in for a DGX Spark."""

import pytest

from lab import boards, pages
from lab.clients import chat, client_of
from lab.fleet import Node

NAME = "lab-spark"
SITE = "ansible-playbook site.yml -i jetsons.ini"
GPU_TEST = "tests/gpu/run.sh jetsons.ini"


@pytest.fixture(scope="module")
def reader(reader_of):
    """With the README's inventory."""
    made = reader_of(boards.spark(), NAME)
    inventory, _command = pages.read("README.md")["Serve a fleet"]
    inventory.lines = [NAME if line == "lab-orin-01" else line for line in inventory.lines if line != "lab-orin-02"]
    made.follow([inventory])
    return made


def test_the_command_for_owners_of_a_gpu_serves_reports_and_leaves(reader):
    reader.type(GPU_TEST).succeeded()
    (report,) = reader.clone.rglob("output/support.json")
    assert "NVIDIA GB10" in report.read_text()
    Node(NAME).sh("! pgrep llama-server")


def test_the_readmes_settings_serve_on_a_spark(reader):
    reader.type(f"{SITE} -e llama_runtime=docker").failed("not known to run on this node's driver")

    assert "CUDA0" in reader.type(SITE).succeeded().text
    node, key = Node(NAME), (reader.clone / ".credentials/api_key").read_text().strip()
    assert chat(client_of(NAME, 8080, key), model="qwen2.5-coder-3b-instruct").usage.completion_tokens == 8
    assert node.engine["recipe"]["cmake_options"]["CMAKE_CUDA_ARCHITECTURES"] == "121a-real"
    assert reader.type(SITE).succeeded().changed == 0
    reader.type(GPU_TEST).failed("ends with uninstall.yml")
    assert node.answers(key=key)
