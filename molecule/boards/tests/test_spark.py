"""A stand-in for a DGX Spark."""

import pytest

from lab import boards, pages
from lab.clients import chat, client_of
from lab.fleet import Node

NAME = "lab-spark"
SITE = "ansible-playbook site.yml -i jetsons.ini"


@pytest.fixture(scope="module")
def reader(reader_of):
    return reader_of(boards.spark(), NAME)


def test_the_readmes_settings_serve_on_a_spark(reader):
    inventory, _command = pages.read("README.md")["Serve a fleet"]
    inventory.lines = [NAME if line == "lab-orin-01" else line for line in inventory.lines if line != "lab-orin-02"]
    reader.follow([inventory])
    reader.type(f"{SITE} -e llama_runtime=docker").failed("not known to run on this node's driver")

    assert "CUDA0" in reader.type(SITE).succeeded().text
    node, key = Node(NAME), (reader.clone / ".credentials/api_key").read_text().strip()
    assert chat(client_of(NAME, 8080, key), model="qwen2.5-coder-3b-instruct").usage.completion_tokens == 8
    assert node.engine["recipe"]["cmake_options"]["CMAKE_CUDA_ARCHITECTURES"] == "121a-real"
    assert reader.type(SITE).succeeded().changed == 0
