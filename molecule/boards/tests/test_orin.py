"""Two stand-ins for an Orin Nano with JetPack 6.2, from detection to an answer, and then through their changes."""

import json

import pytest

import lab
from lab import boards, pages, safetensors, smollm, source
from lab.clients import chat, client_of, loses_no_request
from lab.fleet import Node

FIRST, SECOND = NAMES = list(pages.HOSTS.values())
SITE = "ansible-playbook site.yml -i jetsons.ini"
MODEL = "qwen2.5-coder-3b-instruct"


@pytest.fixture(scope="module")
def reader(reader_of):
    return reader_of(boards.orin_nano(), *NAMES)


@pytest.fixture(scope="module")
def first_run(reader):
    (run,) = reader.follow(pages.read("README.md")["Serve a fleet"])
    return run


@pytest.fixture
def key(reader, first_run):
    return (reader.clone / ".credentials/api_key").read_text().strip()


def site(reader, *flags, **settings):
    variables = reader.clone / "settings.json"
    variables.write_text(json.dumps({f"llama_{name}": value for name, value in settings.items()}))
    return reader.type(" ".join([SITE, f"-e @{variables.name}", *flags]))


def test_the_readme_goes_from_detection_to_an_answer(reader, first_run, key):
    assert "CUDA0" in first_run.text
    for node in map(Node, NAMES):
        assert chat(client_of(node.name, 8080, key), model=MODEL).usage.completion_tokens == 8
        assert (node.value_of("--device"), node.value_of("--load-mode")) == ("CUDA0", "dio")
        assert node.engine["recipe"]["cmake_options"]["CMAKE_CUDA_ARCHITECTURES"] == "87-real"
        assert {"video", "render"} <= set(node.sh("id -Gn llamafleet").split())
    assert site(reader).succeeded().changed == 0


def test_only_the_board_that_compiled_has_the_compiler_and_neither_a_new_l4t(first_run):
    nodes = [Node(name) for name in NAMES]
    has_compiler = [bool(node.sh("find /usr/local/cuda/ -name nvcc")) for node in nodes]
    assert has_compiler == ["taken_from" not in node.engine for node in nodes]
    assert sorted(has_compiler) == [False, True]
    for node in nodes:
        assert node.sh("dpkg-query --show --showformat='${Version}' nvidia-l4t-core") == "36.4.3-1"
        node.sh(f"test ! -e {boards.FLASHED}")


def test_a_server_that_cannot_open_the_gpu_is_a_failed_change_with_its_cause(reader, first_run, key):
    node = Node(FIRST)
    release = node.release
    node.sh("chgrp root /dev/nvmap")
    try:
        site(reader, f"--limit={FIRST}", parallel=2).failed("NvRmMemInitNvmap", "video")
    finally:
        node.sh("chgrp video /dev/nvmap")
    node.wait_for(f"systemctl is-active {node.unit}")
    assert (node.release, node.answers(key=key)) == (release, True)


def test_the_power_mode_and_the_gpu_are_there_after_a_reboot(reader, first_run, key):
    site(reader, f"--limit={FIRST}", power_mode="MAXN_SUPER").succeeded()
    lab.reboot(FIRST)
    node = Node(FIRST)
    node.wait_for(f"systemctl is-active {node.unit}")
    assert node.answers(key=key)
    assert "MAXN_SUPER" in node.sh("nvpmodel -q")


def test_full_boards_behind_a_gateway_upgrade_and_lose_no_request(reader, first_run, key):
    (reader.clone / "gateway.ini").write_text(f"[llama_gateway]\n{FIRST}\n")
    full = {"args": "--cache-ram 5400"}  # the plan counts all of that
    site(reader, "-i gateway.ini", **full).succeeded()
    with loses_no_request(client_of(FIRST, key=key), MODEL):
        run = site(reader, "-i gateway.ini", version=source.LATER_TAG, **full).succeeded()
    assert run.text.count("stop the server during the compile") == 1
    assert {Node(name).engine["recipe"]["version"] for name in NAMES} == {source.LATER_TAG}


def test_a_board_converts(reader, first_run, key):
    lab.control.publish(smollm.REPOSITORY, safetensors.published(smollm.REPOSITORY))
    node = Node(SECOND)
    boards.use_python(SECOND, "/usr/bin/python3")  # the lab has torch's CPU build only for this one
    node.write("/etc/pip.conf", safetensors.PIP_CONF)
    own = f"[jetsons]\n{SECOND} llama_model={smollm.REPOSITORY}:Q4_K_M llama_convert=true\n"
    (reader.clone / "gateway.ini").write_text(f"{own}[llama_gateway]\n{FIRST}\n")
    site(reader, "-i gateway.ini").succeeded()
    assert node.value_of("--device") == "CUDA0"
    client = client_of(SECOND, 8080, key)
    reply = chat(client, "What is the capital of France?", "smollm2-135m-instruct", 24, temperature=0)
    assert "Paris" in reply.choices[0].message.content
