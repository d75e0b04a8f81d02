"""The versions of llama.cpp that are chosen where llama_version names none, and what is known of each."""

from __future__ import annotations

import re

from ...module_utils._contracts.hardware import Hardware, version_tuple
from ...module_utils._contracts.recipe import Recipe
from .._settings.role_data import OPTIONS
from .toolchain import cuda_version

DEFAULT = str(OPTIONS["llama_version"]["default"])
# Since b12342, ggml-cuda/mmq-few.cu has an `if constexpr` in a lambda, which CUDA 11 is reported to refuse.
FOR_CUDA_11, TOO_NEW_FOR_CUDA_11 = "v0.9.0", 12342

_BUILD_OF_TAG = {"v0.8.0": 11960, "v0.9.0": 12110, "v1.0.0": 12359, "v1.1.0": 12774}
KNOWN_TAGS = sorted(_BUILD_OF_TAG, key=_BUILD_OF_TAG.__getitem__, reverse=True)


def build_number(version: str) -> int | None:
    return int(version[1:]) if re.fullmatch(r"b[0-9]{1,6}", version) else _BUILD_OF_TAG.get(version)


def is_older(version: str, other: str) -> bool:
    """Not where either is a branch or a commit, whose age is unknown."""
    own, others = build_number(version), build_number(other)
    return own is not None and others is not None and own < others


def version_in(recipe: Recipe) -> str | None:
    if recipe["kind"] == "image":
        found = re.search(r"/llama(?:\.cpp:server[a-z0-9-]*?-|_cpp:)(v[0-9.]+|b[0-9]+)(-|$)", recipe["image"])
        return found[1] if found else None
    return None if recipe["kind"] == "existing" else recipe.get("version")


def has_cuda_11(hardware: Hardware) -> bool:
    return version_tuple(cuda_version(hardware))[:1] == (11,)
