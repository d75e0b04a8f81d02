"""CUDA toolkits that can compile, put together from packages. They have no driver, so nothing runs on them."""

import platform
import shutil
import sys

from lab.common import CACHE, cached, sh
from lab.tools import from_conda

TOOLKIT = CACHE / "cuda-13.0"
WHEELS = [
    f"nvidia-{name}==13.0.*"
    for name in ("cuda-nvcc", "cuda-crt", "cuda-cccl", "cuda-culibos", "cuda-runtime", "nvvm", "nvml-dev", "cublas")
]
JETPACK_6_TOOLKIT = CACHE / "cuda-12.6"
TARGET = "x86_64-linux" if platform.machine() == "x86_64" else "sbsa-linux"
CONDA_PLATFORM = "linux-64" if platform.machine() == "x86_64" else "linux-aarch64"
CONDA_PARTS = [
    *(
        "cuda-nvcc-tools",
        "cuda-nvvm-tools",
        "cuda-nvvm-impl",
        "cuda-crt-tools",
        "cuda-nvml-dev",
        "libcublas",
        "libcublas-dev",
    ),
    *(
        f"cuda-{name}_{CONDA_PLATFORM}"
        for name in ("crt-dev", "nvcc-dev", "cudart", "cudart-dev", "cudart-static", "cccl")
    ),
]


def jetpack_6_toolkit():
    """Without the packages' dependencies, which would bring a C++ compiler of their own."""
    folder = from_conda(["--no-deps", *(f"{name}=12.6" for name in CONDA_PARTS)], JETPACK_6_TOOLKIT)
    # The links that a toolkit from NVIDIA's installer has.
    links = {f"targets/{TARGET}/nvvm": "../../nvvm", "lib64": f"targets/{TARGET}/lib"}
    for link, target in links.items():
        if not (folder / link).exists():
            (folder / link).symlink_to(target)
    return folder


def cuda_toolkit():
    return cached(TOOLKIT.name, _make)


def _make(folder):
    sh(sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", folder / "wheels", *WHEELS)
    for part in (folder / "wheels/nvidia/cu13").iterdir():
        part.rename(folder / part.name)
    shutil.rmtree(folder / "wheels")
    # The links that a toolkit from NVIDIA's installer has, and that CMake looks for.
    for library in ("cudart", "cublas", "cublasLt"):
        (folder / f"lib/lib{library}.so").symlink_to(f"lib{library}.so.13")
    (folder / "lib64").symlink_to("lib")
    target = folder / "targets" / TARGET
    target.mkdir(parents=True)
    for name in ("include", "lib"):
        (target / name).symlink_to(f"../../{name}")
