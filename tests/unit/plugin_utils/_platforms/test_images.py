"""An engine that someone else has built decides the backend."""

import pytest

from unit import boards
from unit.states import bare, docker, flags, idle, plan

UPSTREAM = "ghcr.io/ggml-org/llama.cpp"
EXISTING = {"llama_engine": "existing", "llama_engine_path": "/opt/llama-server"}
TWO_CARDS = boards.nvidia_cards(boards.RTX_3060, boards.RTX_3060)


def planned(board, variables, offered=None, changes=None):
    state = bare(board, docker=docker())
    state["hardware"] = boards.hardware(board, changes)
    state["instances"]["default"]["engine_backends"] = offered
    return plan(variables, idle(state))


def image(name, **more):
    return {"llama_runtime": "docker", "llama_image": name, **more}


def options(result):
    return result.work["releases"][0]["spec"]["docker_flags"]


@pytest.mark.parametrize(
    ("board", "variables", "offered", "device"),
    [
        ("amd-apu", image(f"{UPSTREAM}:server-rocm"), None, "ROCm0"),
        ("amd-weak-apu", image("registry.example/toolboxes:vulkan-radv"), None, "Vulkan0"),
        ("amd-rocm", image(f"{UPSTREAM}:server-vulkan"), None, "Vulkan0"),
        ("nvidia", image(f"{UPSTREAM}:server-vulkan"), None, "Vulkan0"),
        ("amd-apu", image("registry.example/mine:1"), ["rocm"], "ROCm0"),
        ("amd-apu", image("registry.example/cuda-free:1"), ["vulkan"], "Vulkan0"),
        ("amd-rocm", EXISTING, ["vulkan"], "Vulkan0"),
        ("nvidia", EXISTING, ["vulkan", "cuda"], "CUDA0"),
        ("nvidia", EXISTING, None, "CUDA0"),
    ],
)
def test_the_backend_is_one_that_the_engine_has(board, variables, offered, device):
    assert flags(planned(board, variables, offered))["--device"] == device


def test_a_rocm_image_gets_its_device_node():
    assert "--device=/dev/kfd" in options(planned("amd-apu", image(f"{UPSTREAM}:server-rocm")))


def test_an_engine_for_the_cpu_leaves_no_gpu_unused_in_silence():
    assert any("GPU stays unused" in each for each in planned("nvidia", image(f"{UPSTREAM}:server")).warnings)
    assert "built for the CPU" in planned("orin-nx-jp6", EXISTING, []).problems[0]
    assert "built for rocm" in planned("nvidia", image(f"{UPSTREAM}:server-rocm")).problems[0]


@pytest.mark.parametrize(
    ("given", "option", "devices"),
    [
        ("1", '--gpus="device=1"', "CUDA0"),
        ((0, 1), '--gpus="device=0,1"', "CUDA0,CUDA1"),
        ("GPU-5b1c", '--gpus="device=GPU-5b1c"', "CUDA0"),
        ("all", "--gpus=all", "CUDA0,CUDA1"),
    ],
)
def test_a_container_keeps_the_cards_that_it_was_given(given, option, devices):
    result = planned("nvidia", {"llama_runtime": "docker", "llama_container_gpus": given}, changes=TWO_CARDS)
    assert option in options(result)
    assert flags(result)["--device"] == devices


def test_a_card_that_the_node_lacks_is_refused():
    (problem,) = planned("nvidia", {"llama_runtime": "docker", "llama_container_gpus": 1}).problems
    assert "llama_container_gpus names 1" in problem


def test_an_image_for_cuda_13_is_not_pulled_to_jetpack_6():
    latest = image("ghcr.io/nvidia-ai-iot/llama_cpp:latest-jetson-orin")
    assert "needs CUDA 13" in planned("orin-nx-jp6", latest).problems[0]
    assert planned("orin-nx-jp7", latest).problems == []
    assert planned("orin-nx-jp6", latest, ["cuda"]).problems == []


@pytest.mark.parametrize(("driver", "is_refused"), [("13.0", True), ("13.5", False)])
def test_a_sparks_default_image_needs_a_driver_of_its_cuda(driver, is_refused):
    smi = f'#!/bin/sh\n[ "$1" = --version ] && echo "CUDA Version : {driver}" || echo "NVIDIA GB10, 12.1, [N/A]"\n'
    result = planned("spark", {"llama_runtime": "docker"}, changes={boards.NVIDIA_SMI: smi})
    assert any("not known to run" in problem for problem in result.problems) == is_refused


@pytest.mark.parametrize(
    ("board", "variables", "advice"),
    [
        ("orin-nx-jp6", {"llama_runtime": "docker"}, "This image has b8708. Set llama_runtime=native"),
        ("orin-nx-jp5", {"llama_version": "v0.9.0"}, "CUDA 11 is reported not to compile that"),
    ],
)
def test_an_engine_that_cannot_sleep_is_refused_with_advice_that_works(board, variables, advice):
    (problem,) = planned(board, {"llama_idle_timeout": "10m", **variables}).problems
    assert advice in problem


@pytest.mark.parametrize(("board", "mode"), [("orin-nx-jp6", "dio"), ("spark", "dio"), ("nvidia", None)])
def test_a_gpu_that_cannot_claim_the_page_cache_gets_direct_io(board, mode):
    assert flags(planned(board, {})).get("--load-mode") == mode
