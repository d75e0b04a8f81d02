"""The packages, compilers and CMake options for a backend. No package named here brings a driver or L4T with it."""

from __future__ import annotations

import re
from pathlib import PurePosixPath

from ...module_utils._base.errors import FleetError
from ...module_utils._contracts.hardware import NVIDIA_BOARDS, ONEAPI_ROOT, ROCM_ROOT, Hardware, version_tuple
from ...module_utils._contracts.recipe import Toolchain
from .backends import has_usable_rocm, used_gpus

_PIP_CMAKE = "cmake==3.31.6"
_BUILD_TOOLS = ("ca-certificates", "git", "g++", "ninja-build", "ccache", "libssl-dev")

# glibc dates a distribution, and so covers its derivatives too.
_GLIBC_OF_UBUNTU_22_04 = (2, 35)  # the first with OpenSSL 3, and with a CMake that suits every backend
_GLIBC_OF_UBUNTU_24_04 = (2, 39)  # the first whose Vulkan headers are new enough
_VULKAN_HEADERS = 272  # for VK_EXT_layer_settings

_DEFAULT_NVCC = "/usr/local/cuda/bin/nvcc"
_SPARK_CUDA = "13.0"
_CUDA_BY_L4T = {
    **dict.fromkeys(("35.1", "35.2", "35.3", "35.4", "35.5", "35.6"), "11.4"),
    **dict.fromkeys(("36.2", "36.3"), "12.2"),
    **dict.fromkeys(("36.4", "36.5"), "12.6"),
    **dict.fromkeys(("38.2", "38.4"), "13.0"),
    "39.2": "13.2",
}
# A fraction of the whole toolkit. cuda-driver-dev holds a stub to link against, not a driver.
_CUDA_BUILD_PARTS = ("cuda-nvcc", "cuda-cudart-dev", "cuda-driver-dev", "cuda-nvml-dev", "libcublas-dev")
_CUDA_RUNTIME_PARTS = ("cuda-cudart", "libcublas")

# Architecture -> the first CUDA that compiles for it. llama.cpp itself needs 11.0, for C++17.
_FIRST_CUDA = {
    86: "11.1",
    87: "11.4",
    89: "11.8",
    90: "11.8",
    100: "12.8",
    103: "12.9",
    110: "13.0",
    120: "12.8",
    121: "12.9",
}
_ARCHITECTURE = re.compile(r"([0-9]{2,3})[af]?(-real|-virtual)?|native|all|all-major")


def runtime_packages(hardware: Hardware, backend: str) -> list[str]:
    """What an engine that was built elsewhere needs."""
    packages = ["libgomp1"] if _is_old(hardware) else ["libgomp1", "libssl3"]  # libssl3t64 provides libssl3
    if backend == "cuda":
        packages += _cuda_packages(hardware, _CUDA_RUNTIME_PARTS)
    if backend == "vulkan":
        _require_vulkan_driver(hardware)
        packages.append("libvulkan1")
    return packages


def build_packages(hardware: Hardware, backend: str) -> list[str]:
    """What a source build needs. These bring the run-time libraries with them."""
    _require_toolkit(hardware, backend)
    packages = [*_BUILD_TOOLS, "python3-venv" if _is_old(hardware) else "cmake"]
    if backend == "cuda":
        packages += _cuda_packages(hardware, _CUDA_BUILD_PARTS)
    if backend == "vulkan":
        _require_vulkan_driver(hardware)
        packages += ["libvulkan-dev", "spirv-headers"] + ([] if hardware["vulkan"]["glslc"] else ["glslc"])
    return packages


def toolchain(hardware: Hardware, backend: str, cuda_architectures: list[str]) -> Toolchain:
    """Part of an engine's identity, so it must not change when build_packages are installed."""
    _require_toolkit(hardware, backend)
    options: dict[str, str] = {}
    if backend == "cuda":
        options = _cuda_options(hardware, cuda_architectures)
    elif backend == "rocm":
        options = _rocm_options(hardware)
    elif backend == "vulkan":
        options = {"GGML_VULKAN": "ON"}
    elif backend == "sycl":
        options = {"GGML_SYCL": "ON", "GGML_SYCL_F16": "ON", "CMAKE_C_COMPILER": "icx", "CMAKE_CXX_COMPILER": "icpx"}
    return {
        "cmake_options": options,
        "environment": {"ROCM_PATH": ROCM_ROOT, "HIP_PATH": ROCM_ROOT} if backend == "rocm" else {},
        "pip_cmake": _PIP_CMAKE if _is_old(hardware) else None,
        "setup_script": f"{ONEAPI_ROOT}/setvars.sh" if backend == "sycl" else None,
    }


def cuda_version(hardware: Hardware) -> str | None:
    """That of the node's toolkit, or else of the packages that it would get."""
    return hardware["cuda"]["version"] if hardware["cuda"]["nvcc"] else _board_cuda(hardware)


def _is_old(hardware: Hardware) -> bool:
    return hardware["apt"] and version_tuple(hardware["distribution"]["glibc"]) < _GLIBC_OF_UBUNTU_22_04


def _require_toolkit(hardware: Hardware, backend: str) -> None:
    """Refuses where the compiler is missing and the node's own package sources have no safe one."""
    if backend == "cuda" and not hardware["cuda"]["nvcc"] and not _board_cuda(hardware):
        raise _cannot_build(
            "nvcc is not in /usr/local/cuda, and no package is known to install it without changing the driver. "
            "Install the cuda-toolkit package that matches the driver, from NVIDIA's repository"
        )
    if backend == "rocm" and not has_usable_rocm(hardware):
        raise _cannot_build(
            f"{ROCM_ROOT} does not hold ROCm 6.3 or later with hipBLAS. Install rocm-hip-sdk from AMD's repository"
        )
    if backend == "sycl" and not hardware["oneapi"]:
        raise _cannot_build(
            f"{ONEAPI_ROOT} does not hold the oneAPI compiler and oneMKL. Install Intel's oneAPI Toolkit"
        )
    packaged = version_tuple(hardware["distribution"]["glibc"]) >= _GLIBC_OF_UBUNTU_24_04
    if backend == "vulkan" and not packaged and (hardware["vulkan"]["headers"] or 0) < _VULKAN_HEADERS:
        raise _cannot_build(
            f"A Vulkan build needs glslc and Vulkan headers 1.3.{_VULKAN_HEADERS} or later, which this distribution "
            "is too old for. Install vulkan-sdk from LunarG's repository, set llama_engine=archive"
        )


def _cannot_build(reason_and_fix: str) -> FleetError:
    return FleetError(f"{reason_and_fix}, or set llama_runtime=docker or another llama_backend.")


def _require_vulkan_driver(hardware: Hardware) -> None:
    gpus = used_gpus(hardware, "vulkan")
    if gpus and not hardware["vulkan"]["driver"]:
        fix = "Install NVIDIA's" if gpus[0]["vendor"] == "nvidia" else "Run `sudo apt install mesa-vulkan-drivers`"
        raise FleetError(f"{gpus[0]['name']} has no Vulkan driver. {fix}, or set llama_backend=cpu.")


def _board_cuda(hardware: Hardware) -> str | None:
    """The CUDA version in the package repository that comes with the board's system."""
    family = hardware["board"]["family"]
    if family == "spark":
        return _SPARK_CUDA
    release = ".".join((hardware["l4t"] or "").split(".")[:2])
    return _CUDA_BY_L4T.get(release) if family in NVIDIA_BOARDS else None


def _cuda_packages(hardware: Hardware, parts: tuple[str, ...]) -> list[str]:
    """Named by version: JetPack's meta-packages follow the repository's newest release.

    nvcc may be there without the rest. A toolkit of another version is the user's own, and is left as it is.
    """
    version = _board_cuda(hardware)
    if not version or version != cuda_version(hardware):
        return []
    return [f"{part}-{version.replace('.', '-')}" for part in parts]


def _cuda_options(hardware: Hardware, requested: list[str]) -> dict[str, str]:
    nvcc = hardware["cuda"]["nvcc"] or _DEFAULT_NVCC
    version = cuda_version(hardware)
    if not version:
        raise FleetError(f"`{nvcc} --version` fails. Reinstall the CUDA toolkit, or set llama_runtime=docker.")
    architectures = requested or _detected_architectures(hardware)
    for architecture in architectures:
        _check_architecture(architecture, nvcc, version)
    toolkit = PurePosixPath(nvcc).parents[1]
    options = {
        "GGML_CUDA": "ON",
        "CMAKE_CUDA_COMPILER": nvcc,
        "CUDAToolkit_ROOT": str(toolkit),
        # Only the toolkit's Debian packages tell the loader where it is.
        "CMAKE_INSTALL_RPATH": f"$ORIGIN;{toolkit}/lib64",
        "CMAKE_CUDA_ARCHITECTURES": ";".join(architectures),
    }
    if len(used_gpus(hardware, "cuda")) < 2:
        options["GGML_CUDA_NCCL"] = "OFF"  # or it is linked if found, and a copy fails on nodes that lack it
    return options


def _detected_architectures(hardware: Hardware) -> list[str]:
    capabilities = [gpu["compute_capability"] for gpu in used_gpus(hardware, "cuda")]
    if not capabilities or None in capabilities:
        raise FleetError(
            "nvidia-smi does not report which GPU to compile for. "
            "Set llama_cuda_architectures, for example to 86 for compute capability 8.6."
        )
    numbers = sorted({int(capability.replace(".", "")) for capability in capabilities if capability})
    # Blackwell's FP4 instructions exist only in the "a" targets.
    return [f"{number}a-real" if number // 10 == 12 else f"{number}-real" for number in numbers]


def _check_architecture(architecture: str, nvcc: str, version: str) -> None:
    match = _ARCHITECTURE.fullmatch(architecture)
    if not match:
        raise FleetError(
            f"llama_cuda_architectures holds {architecture!r}. Write compute capability 8.7 as 87 or 87-real."
        )
    if not match[1]:
        return
    number = int(match[1])
    first = _FIRST_CUDA.get(number, "11.0")
    dropped_in = 12 if number < 50 else 13 if number < 75 else None
    if version_tuple(version) < version_tuple(first):
        verdict, wanted = "old", f"{first} or later"
    elif dropped_in and version_tuple(version) >= (dropped_in,):
        verdict, wanted = "new", str(dropped_in - 1)
    else:
        return
    raise FleetError(
        f"{nvcc} is CUDA {version}, too {verdict} for GPU architecture {number}. Install CUDA {wanted} and "
        "point /usr/local/cuda at it, or set llama_runtime=docker."
    )


def _rocm_options(hardware: Hardware) -> dict[str, str]:
    options = {"GGML_HIP": "ON", "CMAKE_HIP_COMPILER": f"{ROCM_ROOT}/llvm/bin/clang"}
    targets = sorted({gpu["gfx_target"] for gpu in used_gpus(hardware, "rocm") if gpu["gfx_target"]})
    if targets:
        options["GPU_TARGETS"] = ";".join(targets)
    return options
