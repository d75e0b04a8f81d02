import pytest

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base.errors import FleetError
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._memory.placement import place
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._platforms.backends import (
    archive_variant,
    choose_backend,
    docker_gpu_flags,
    docker_packages,
    docker_unset_flags,
    gpu_environment,
    hardware_warnings,
)
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._platforms.images import default_image
from unit.boards import NVCC, ROCM, amd_gpu, hardware, nvcc, tegra_release

UNIFIED = "GGML_CUDA_ENABLE_UNIFIED_MEMORY"
NO_TEGRA_GPU = {"dev/nvgpu/igpu0/ctrl": None}


@pytest.mark.parametrize(
    ("name", "backend", "names"),
    [
        *((name, "cuda", ["CUDA0"]) for name in ("orin-nano-jp5", "orin-nx-jp6", "agx-orin-jp7", "thor", "xavier")),
        *((name, "cuda", ["CUDA0"]) for name in ("spark", "spark-partner", "nvidia")),
        ("nvidia-several", "cuda", ["CUDA0", "CUDA1", "CUDA2"]),
        ("amd-rocm", "rocm", ["ROCm0"]),
        ("intel-oneapi", "sycl", ["SYCL0"]),
        *((name, "vulkan", ["Vulkan0"]) for name in ("amd", "amd-apu", "intel")),
        *((name, "cpu", []) for name in ("amd-weak-apu", "intel-igpu", "raspberry-pi", "cpu", "server-bmc", "vm")),
    ],
)
def test_auto(name, backend, names):
    assert choose_backend(hardware(name), "auto") == backend
    assert place({}, {}, hardware(name), backend).devices == names


def test_auto_passes_over_a_rocm_that_is_too_old():
    assert choose_backend(hardware("amd", ROCM | {"opt/rocm/.info/version": "6.2.4-139"}), "auto") == "vulkan"


@pytest.mark.parametrize(
    ("name", "changes", "requested", "cause"),
    [
        *(("orin-nano-jp6", NO_TEGRA_GPU, requested, "/dev/nvgpu") for requested in ("auto", "cuda", "vulkan")),
        *(("nvidia-no-driver", {}, requested, "driver is not installed") for requested in ("auto", "cuda")),
        ("nano", {}, "auto", "original Jetson Nano"),
        ("xavier", tegra_release("32.7.6"), "auto", "JetPack 5"),
    ],
)
def test_an_unusable_gpu_is_an_error_unless_the_cpu_is_asked_for(name, changes, requested, cause):
    with pytest.raises(FleetError, match=f"{cause}.*llama_backend=cpu"):
        choose_backend(hardware(name, changes), requested)
    assert choose_backend(hardware(name, changes), "cpu") == "cpu"


def test_another_card_can_be_chosen_beside_a_driverless_one():
    assert choose_backend(hardware("nvidia-no-driver", amd_gpu(0, 110000, 24)), "vulkan") == "vulkan"


@pytest.mark.parametrize(("backend", "device"), [("cuda", "CUDA0"), ("vulkan", "Vulkan0")])
def test_an_explicit_backend_needs_no_detected_gpu(backend, device):
    assert choose_backend(hardware("cpu"), backend) == backend
    assert place({}, {}, hardware("cpu"), backend).devices == [device]


@pytest.mark.parametrize(("l4t", "fix"), [("36.4.7", "L4T 36.5"), ("35.6.3", "L4T 35.6.4"), ("38.2.2", "No fix")])
def test_nvmap_warning(l4t, fix):
    (warning,) = hardware_warnings(hardware("orin-nano-jp6", tegra_release(l4t)))
    assert l4t in warning
    assert fix in warning


@pytest.mark.parametrize("name", ["orin-nano-jp6", "thor", "cpu"])
def test_no_warning_on_other_releases(name):
    assert hardware_warnings(hardware(name)) == []


@pytest.mark.parametrize(
    ("name", "backend", "setting", "expected"),
    [
        ("orin-nano-jp6", "cuda", None, {UNIFIED: "1"}),
        ("orin-nano-jp6", "cuda", False, {}),
        ("orin-nano-jp6", "cpu", True, {}),
        *((name, "cuda", None, {}) for name in ("thor", "xavier", "spark", "nvidia")),
        ("spark", "cuda", True, {UNIFIED: "1"}),
        ("amd-rocm", "rocm", None, {"LD_LIBRARY_PATH": "/opt/rocm/lib"}),
    ],
)
def test_native_environment(name, backend, setting, expected):
    assert gpu_environment(hardware(name), backend, setting, docker=False) == expected


def test_an_orin_container_overrides_what_its_image_sets():
    on, off = (gpu_environment(hardware("orin-nano-jp6"), "cuda", setting, docker=True) for setting in (None, False))
    assert on["CUDA_SCALE_LAUNCH_QUEUES"] == off["CUDA_SCALE_LAUNCH_QUEUES"] == "1x"
    assert (on[UNIFIED], docker_unset_flags(on)) == ("1", [])
    assert (UNIFIED in off, docker_unset_flags(off)) == (False, [f"--env={UNIFIED}"])


def test_the_hosts_oneapi_path_stays_out_of_a_container():
    native, docker = (gpu_environment(hardware("intel-oneapi"), "sycl", None, docker) for docker in (False, True))
    assert "/opt/intel/oneapi/mkl/latest/lib" in native["LD_LIBRARY_PATH"].split(":")
    assert "LD_LIBRARY_PATH" not in docker


@pytest.mark.parametrize(
    ("name", "backend", "image"),
    [
        ("orin-nano-jp6", "cuda", "nvidia-ai-iot/llama_cpp:b8708-r36.4-tegra-aarch64-cu126-22.04"),
        ("orin-nano-jp7", "cuda", "nvidia-ai-iot/llama_cpp:latest-jetson-orin"),
        ("thor", "cuda", "nvidia-ai-iot/llama_cpp:b10373-r38.2.arm64-sbsa-cp312-cu130-24.04"),
        ("orin-nano-jp5", "cpu", "ggml-org/llama.cpp:server-v1.0.0"),
        ("spark", "cuda", "ggml-org/llama.cpp:server-cuda13-v1.0.0"),
        ("nvidia", "cuda", "ggml-org/llama.cpp:server-cuda-v1.0.0"),
        ("amd", "rocm", "ggml-org/llama.cpp:server-rocm-v1.0.0"),
        ("amd", "vulkan", "ggml-org/llama.cpp:server-vulkan-v1.0.0"),
        ("intel", "sycl", "ggml-org/llama.cpp:server-intel-v1.0.0"),
    ],
)
def test_default_image(name, backend, image):
    assert default_image(hardware(name), backend, "v1.0.0") == f"ghcr.io/{image}"


@pytest.mark.parametrize(
    ("name", "changes", "backend", "version"),
    [
        ("orin-nano-jp5", {}, "cuda", "v1.0.0"),
        ("orin-nano-jp6", tegra_release("36.3.0"), "cuda", "v1.0.0"),
        ("orin-nano-jp6", {}, "vulkan", "v1.0.0"),
        ("xavier", {}, "cuda", "v1.0.0"),
        ("raspberry-pi", {}, "rocm", "v1.0.0"),
        ("cpu", {}, "cpu", "f5e6915c2"),
    ],
)
def test_no_known_image(name, changes, backend, version):
    with pytest.raises(FleetError, match="llama_image"):
        default_image(hardware(name, changes), backend, version)


@pytest.mark.parametrize(
    ("name", "changes", "backend", "flags"),
    [
        ("orin-nano-jp6", {}, "cuda", ["--runtime=nvidia"]),
        ("thor", {}, "cuda", ["--runtime=nvidia"]),
        ("spark", {}, "cuda", ["--gpus=all"]),
        ("nvidia", {}, "vulkan", ["--gpus=all"]),
        ("nvidia", amd_gpu(0, 110000, 24), "vulkan", ["--gpus=all", "--device=/dev/dri"]),
        ("amd", {}, "rocm", ["--device=/dev/kfd", "--device=/dev/dri"]),
        ("intel", {}, "sycl", ["--device=/dev/dri"]),
        ("cpu", {}, "vulkan", []),
    ],
)
def test_docker_gpu_flags(name, changes, backend, flags):
    assert docker_gpu_flags(hardware(name, changes), backend) == [*flags, "--group-add=44", "--group-add=104"]


def test_a_cpu_container_gets_no_gpu():
    assert docker_gpu_flags(hardware("orin-nano-jp6"), "cpu") == []


@pytest.mark.parametrize(
    ("name", "backend", "has_docker", "has_runtime", "packages"),
    [
        ("orin-nano-jp6", "cuda", False, False, ["docker.io", "nvidia-container-toolkit"]),
        ("orin-nano-jp6", "cuda", True, False, ["nvidia-container-toolkit"]),
        ("orin-nano-jp6", "cuda", True, True, []),
        ("orin-nano-jp6", "cpu", True, False, []),
        ("cpu", "cpu", False, False, ["docker.io"]),
        ("server-bmc", "cpu", False, False, ["docker.io", "docker-cli"]),
    ],
)
def test_docker_packages(name, backend, has_docker, has_runtime, packages):
    assert docker_packages(hardware(name), backend, has_docker, has_runtime) == packages


@pytest.mark.parametrize(
    ("name", "backend", "variant"),
    [
        ("cpu", "cpu", "ubuntu-x64"),
        ("vm", "vulkan", "ubuntu-vulkan-x64"),
        ("orin-nano-jp7", "cpu", "ubuntu-arm64"),
        ("nvidia", "cuda", "ubuntu-cuda-12.8-x64"),
        ("nvidia-several", "cuda", "ubuntu-cuda-13.5-x64"),
        ("spark", "cuda", "ubuntu-cuda-13.5-arm64"),
        ("intel-oneapi", "sycl", "ubuntu-sycl-fp16-x64"),
    ],
)
def test_archive_variant(name, backend, variant):
    assert archive_variant(hardware(name), backend) == variant


@pytest.mark.parametrize(
    ("name", "changes", "backend", "cause"),
    [
        ("orin-nano-jp7", {}, "cuda", "Jetson"),
        ("thor", {}, "cuda", "Jetson"),
        ("raspberry-pi", {}, "cpu", "glibc 2.39, and this node has 2.36"),
        ("nvidia", {NVCC: None}, "cuda", "CUDA toolkit"),
        ("nvidia", {NVCC: nvcc("11.8")}, "cuda", "no CUDA 11 archive"),
        ("amd-rocm", {}, "rocm", "no ROCm 7 archive"),
    ],
)
def test_no_archive_that_works(name, changes, backend, cause):
    with pytest.raises(FleetError, match=f"{cause}.*llama_engine=source"):
        archive_variant(hardware(name, changes), backend)
