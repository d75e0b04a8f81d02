"""Docker images: the default one for a node, and what an image's name tells before it is pulled."""

from __future__ import annotations

import re

from ...module_utils._base.errors import FleetError
from ...module_utils._contracts.hardware import Hardware, version_tuple
from ...module_utils._contracts.recipe import Recipe
from .backends import is_jetson

_UPSTREAM_IMAGE = "ghcr.io/ggml-org/llama.cpp"
_IMAGE_VARIANTS = {"cpu": "", "cuda": "-cuda", "vulkan": "-vulkan", "rocm": "-rocm", "sycl": "-intel"}
_NEEDS_CUDA_13_IMAGE = ("10.3", "12.1")
_JETSON_IMAGE = "ghcr.io/nvidia-ai-iot/llama_cpp"
_ORIN_CUDA_12_TAG = "b8708-r36.4-tegra-aarch64-cu126-22.04"
_THOR_TAG = "b10373-r38.2.arm64-sbsa-cp312-cu130-24.04"
# (family, start of the L4T release) -> tag. latest-jetson-orin needs CUDA 13, so JetPack 6 would run it on the CPU.
_JETSON_TAGS = {
    ("orin", "36.4."): _ORIN_CUDA_12_TAG,
    ("orin", "36.5."): _ORIN_CUDA_12_TAG,
    ("orin", "39."): "latest-jetson-orin",
    ("thor", "38."): _THOR_TAG,
    ("thor", "39."): _THOR_TAG,
}
_CUDA_OF_UPSTREAMS_13 = "13.5"
_BACKEND_WORDS = {
    "vulkan": "vulkan|radv|amdvlk",
    "rocm": r"rocm\d*|hip",
    "sycl": "sycl|intel|oneapi",
    "cuda": r"cuda\d*|cu\d{3}|jetson|tegra|l4t",
}


def default_image(hardware: Hardware, backend: str, version: str) -> str:
    """NVIDIA's Jetson images carry their own version of llama.cpp."""
    if is_jetson(hardware) and backend != "cpu":
        return _jetson_image(hardware, backend)
    architectures = ("x86_64",) if backend in ("rocm", "sycl") else ("x86_64", "aarch64")
    if hardware["architecture"] not in architectures:
        raise _no_image(f"llama.cpp publishes no {backend} image for {hardware['architecture']}")
    if not re.fullmatch(r"v[0-9]+\.[0-9]+\.[0-9]+|b[0-9]{1,5}", version):
        raise _no_image(f"llama.cpp publishes images for tags such as v1.1.0, and llama_version is {version}")
    variant = _IMAGE_VARIANTS[backend]
    if backend == "cuda" and any(gpu["compute_capability"] in _NEEDS_CUDA_13_IMAGE for gpu in hardware["gpus"]):
        variant = "-cuda13"
    return f"{_UPSTREAM_IMAGE}:server{variant}-{version}"


def _jetson_image(hardware: Hardware, backend: str) -> str:
    l4t = hardware["l4t"] or "unknown"
    for (family, release), tag in _JETSON_TAGS.items():
        if backend == "cuda" and family == hardware["board"]["family"] and f"{l4t}.".startswith(release):
            return f"{_JETSON_IMAGE}:{tag}"
    raise _no_image(f"No {backend} image is known to work on this Jetson (L4T {l4t})")


def _no_image(reason: str) -> FleetError:
    return FleetError(f"{reason}. Name one in llama_image, or set llama_runtime=native.")


def backends_by_name(image: str) -> list[str] | None:
    """None if the name does not tell. Only upstream's tags are known to mean the CPU."""
    name = image.partition("@")[0].rpartition("/")[2].lower()
    words = re.split(r"[-_.:]", name)
    for backend, pattern in _BACKEND_WORDS.items():
        if any(re.fullmatch(pattern, word) for word in words):
            return [backend]
    return [] if re.search(r"ggml-org/llama\.cpp:(server|full)(-[vb][0-9][\w.-]*)?(@|$)", image) else None


def require_driver_for(image: str, hardware: Hardware, is_named: bool) -> None:
    """Spares a node a pull of several GB that would end in a failed start."""
    needs_cuda_13 = re.search(r"llama_cpp:(latest-jetson-orin|\S*cu13[0-9])", image)
    if needs_cuda_13 and (hardware["jetpack"] or 7) < 7:
        raise FleetError(
            f"{image} needs CUDA 13, and JetPack {hardware['jetpack']} is too old for that. "
            "Leave the image out to get one that suits this board, or set llama_runtime=native."
        )
    if not is_named and "-cuda13" in image and (doubt := newer_than_driver(hardware)):
        raise FleetError(f"{image} {doubt}. Set llama_runtime=native, or try it by naming it in llama_image.")


def newer_than_driver(hardware: Hardware) -> str | None:
    """Completes a sentence about upstream's build for a Spark. Nobody has reported whether it runs on such a driver."""
    driver = hardware["cuda"]["driver"]
    if hardware["board"]["family"] != "spark" or version_tuple(driver) >= version_tuple(_CUDA_OF_UPSTREAMS_13):
        return None
    has = f"CUDA {driver}" if driver else "an unknown version"
    return (
        f"was built with CUDA {_CUDA_OF_UPSTREAMS_13}, and is not known to run on this node's driver, which has {has}"
    )


def aborts_on_pictures(recipe: Recipe, backend: str) -> bool:
    """In cuMemAddressReserve, as reported for an AGX Orin. Later builds try again with a smaller range."""
    return backend == "cuda" and recipe["kind"] == "image" and _ORIN_CUDA_12_TAG in recipe["image"]
