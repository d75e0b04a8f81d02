import re

import pytest

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base.errors import FleetError
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._platforms.backends import (
    choose_backend,
    docker_packages,
)
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._platforms.toolchain import (
    build_packages,
    runtime_packages,
    toolchain,
)
from unit.boards import BOARDS, MESA, NVCC, NVIDIA_SMI, hardware, nvcc, program, tegra_release

NO_NVCC = {NVCC: None}
VULKAN_SDK = {"usr/bin/glslc": program(""), "usr/include/vulkan/vulkan_core.h": "#define VK_HEADER_VERSION 313\n"}
USUAL = ["ca-certificates", "git", "g++", "ninja-build", "ccache", "libssl-dev", "cmake"]
CUDA_BY_BOARD = {
    "orin-nano-jp5": "11-4",
    "xavier": "11-4",
    "orin-nx-jp6": "12-6",
    "agx-orin-jp7": "13-2",
    "thor": "13-0",
    "spark": "13-0",
}


def cuda_options(name, changes=None, architectures=()):
    return toolchain(hardware(name, changes), "cuda", list(architectures))["cmake_options"]


def test_orin():
    assert toolchain(hardware("orin-nano-jp6"), "cuda", []) == {
        "cmake_options": {
            "GGML_CUDA": "ON",
            "CMAKE_CUDA_COMPILER": "/usr/local/cuda/bin/nvcc",
            "CUDAToolkit_ROOT": "/usr/local/cuda",
            "CMAKE_INSTALL_RPATH": "$ORIGIN;/usr/local/cuda/lib64",
            "CMAKE_CUDA_ARCHITECTURES": "87-real",
            "GGML_CUDA_NCCL": "OFF",
        },
        "environment": {},
        "pip_cmake": None,
        "setup_script": None,
    }


@pytest.mark.parametrize(
    ("name", "architectures"),
    [
        ("orin-nano-jp5", "87-real"),
        ("xavier", "72-real"),
        ("thor", "110-real"),
        ("spark", "121a-real"),
        ("nvidia", "86-real"),
        ("nvidia-several", "86-real;120a-real"),
    ],
)
def test_detected_architectures(name, architectures):
    options = cuda_options(name)
    assert options["CMAKE_CUDA_ARCHITECTURES"] == architectures
    assert ("GGML_CUDA_NCCL" in options) == (name != "nvidia-several")


@pytest.mark.parametrize("requested", [["87"], ["121a-real", "80-virtual"], ["native"]])
def test_the_users_architectures_are_kept_and_need_no_gpu(requested):
    assert cuda_options("cpu", {NVCC: nvcc("13.0")}, requested)["CMAKE_CUDA_ARCHITECTURES"] == ";".join(requested)


def test_the_nvcc_that_was_found_is_named():
    options = cuda_options("nvidia", NO_NVCC | {"usr/bin/nvcc": nvcc("12.0")})
    assert (options["CMAKE_CUDA_COMPILER"], options["CUDAToolkit_ROOT"]) == ("/usr/bin/nvcc", "/usr")


@pytest.mark.parametrize(
    ("name", "changes", "architectures", "message"),
    [
        ("spark", {NVCC: nvcc("12.8")}, [], "CUDA 12.8, too old for GPU architecture 121. Install CUDA 12.9"),
        ("orin-nx-jp6", NO_NVCC, ["110"], "CUDA 12.6, too old"),
        ("nvidia-several", {}, ["61-real"], "CUDA 13.0, too new for GPU architecture 61. Install CUDA 12"),
        ("nvidia", {NVCC: program("", 1)}, [], "--version` fails"),
        ("nvidia", {NVIDIA_SMI: None}, [], "Set llama_cuda_architectures"),
        ("cpu", {NVCC: nvcc("13.0")}, [], "Set llama_cuda_architectures"),
        ("nvidia", {}, ["8.6"], "llama_cuda_architectures holds '8.6'"),
    ],
)
def test_cuda_refusals(name, changes, architectures, message):
    with pytest.raises(FleetError, match=re.escape(message)):
        cuda_options(name, changes, architectures)


@pytest.mark.parametrize("name", CUDA_BY_BOARD)
def test_installing_the_packages_does_not_change_the_toolchain(name):
    bare = hardware(name, NO_NVCC | {"usr/bin/cmake": None})
    assert toolchain(bare, "cuda", []) == toolchain(hardware(name), "cuda", [])


@pytest.mark.parametrize(("name", "version"), CUDA_BY_BOARD.items())
@pytest.mark.parametrize("changes", [NO_NVCC, None], ids=["no toolkit", "nvcc, and perhaps no more"])
def test_a_board_needs_each_part_of_its_toolkit_unless_the_user_brought_another(name, version, changes):
    def added(packages):
        own = hardware(name, {NVCC: nvcc("12.9")})
        return set(packages(hardware(name, changes), "cuda")) - set(packages(own, "cuda"))

    parts = ("cuda-nvcc", "cuda-cudart-dev", "cuda-driver-dev", "cuda-nvml-dev", "libcublas-dev")
    assert added(build_packages) == {f"{part}-{version}" for part in parts}
    assert added(runtime_packages) == {f"cuda-cudart-{version}", f"libcublas-{version}"}


@pytest.mark.parametrize("name", sorted(set(BOARDS) - {"nano", "nvidia-no-driver"}))
def test_no_package_brings_a_driver_or_l4t(name):
    facts = hardware(name, NO_NVCC if name in CUDA_BY_BOARD else {})
    backend = choose_backend(facts, "auto")
    packages = build_packages(facts, backend) + runtime_packages(facts, backend)
    packages += docker_packages(facts, backend, has_docker=False, has_nvidia_runtime=False)
    unsafe = re.compile(r"nvidia-(?!container-toolkit)|l4t|dkms|drivers|^cuda(-runtime)?[-0-9]*$")
    assert [package for package in packages if unsafe.search(package)] == []


def test_jetpack_5_gets_cmake_from_pip():
    facts = hardware("orin-nano-jp5")
    assert re.fullmatch(r"cmake==3\.\d+\.\d+", toolchain(facts, "cuda", [])["pip_cmake"])
    assert build_packages(facts, "cpu") == [*USUAL[:-1], "python3-venv"]
    assert runtime_packages(facts, "cpu") == ["libgomp1"]


def test_cpu():
    assert toolchain(hardware("cpu"), "cpu", [])["cmake_options"] == {}
    assert build_packages(hardware("cpu"), "cpu") == USUAL
    assert runtime_packages(hardware("cpu"), "cpu") == ["libgomp1", "libssl3"]


def test_rocm_compiles_for_the_card_and_not_the_apu():
    tools = toolchain(hardware("amd-rocm"), "rocm", [])
    assert tools["cmake_options"] == {
        "GGML_HIP": "ON",
        "CMAKE_HIP_COMPILER": "/opt/rocm/llvm/bin/clang",
        "GPU_TARGETS": "gfx1100",
    }
    assert tools["environment"]["HIP_PATH"] == "/opt/rocm"


def test_sycl():
    tools = toolchain(hardware("intel-oneapi"), "sycl", [])
    assert (tools["cmake_options"]["GGML_SYCL"], tools["cmake_options"]["CMAKE_CXX_COMPILER"]) == ("ON", "icpx")
    assert tools["setup_script"] == "/opt/intel/oneapi/setvars.sh"


@pytest.mark.parametrize("name", ["amd", "intel"])
def test_vulkan(name):
    assert toolchain(hardware(name), "vulkan", [])["cmake_options"] == {"GGML_VULKAN": "ON"}
    assert build_packages(hardware(name), "vulkan") == [*USUAL, "libvulkan-dev", "spirv-headers", "glslc"]
    assert runtime_packages(hardware(name), "vulkan") == ["libgomp1", "libssl3", "libvulkan1"]


def test_a_glslc_from_elsewhere_serves_on_ubuntu_22_04():
    assert "glslc" not in build_packages(hardware("vm", VULKAN_SDK), "vulkan")


def test_the_vulkan_headers_of_debian_12_are_too_old():
    with pytest.raises(FleetError, match="Vulkan headers"):
        build_packages(hardware("cpu", {"usr/include/vulkan/vulkan_core.h": "#define VK_HEADER_VERSION 239"}), "vulkan")


@pytest.mark.parametrize("packages", [build_packages, runtime_packages])
def test_a_missing_vulkan_driver_is_named_and_not_installed(packages):
    with pytest.raises(FleetError, match="apt install mesa-vulkan-drivers"):
        packages(hardware("amd", dict.fromkeys(MESA)), "vulkan")


@pytest.mark.parametrize(
    ("name", "changes", "backend", "fix"),
    [
        ("nvidia", NO_NVCC, "cuda", "cuda-toolkit"),
        ("agx-orin-jp7", NO_NVCC | tegra_release("40.1.0"), "cuda", "cuda-toolkit"),
        ("amd", {}, "rocm", "rocm-hip-sdk"),
        ("intel", {}, "sycl", "oneAPI Toolkit"),
        ("vm", {}, "vulkan", "vulkan-sdk"),
    ],
)
def test_a_compiler_with_no_safe_package_is_left_to_the_user(name, changes, backend, fix):
    with pytest.raises(FleetError, match=fix):
        build_packages(hardware(name, changes), backend)
    with pytest.raises(FleetError, match=fix):
        toolchain(hardware(name, changes), backend, [])
