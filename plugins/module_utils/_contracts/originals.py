"""The user's own files, and the entries of the store that were made from them."""

from __future__ import annotations

import os
import posixpath
import re
from typing import TypedDict

from .model import File, Pin, Source, is_path


class Original(TypedDict):
    paths: list[str]  # as the setting has it, and where it was read
    stamp: list[int] | None  # by which the node knows it, if it was there
    sha256: str | None  # by which a controller knows it. A git clone has neither


class OwnCopy(TypedDict):
    """An entry that is not known to be a download."""

    entry: str  # its path
    label: str
    size: int
    is_text: bool
    in_use: bool  # by any release, or reserved for one
    sources: list[list[Original]]  # any one of these sets would make it again
    has_original: bool  # on the node, or once the controller has looked, there too


def originals_of(file: File, pin: Pin, source: Source | None = None) -> list[Original]:
    """There are none for a download, or for the conversion of one."""
    resolution = pin["resolution"]
    is_converted = "conversion" in resolution and file["role"] != "mmproj"
    originals = []
    for part in resolution["conversion"]["inputs"] if is_converted else [file]:
        if is_path(part["location"]):
            named = [named_path(part, source["path"], is_converted)] if source and source["kind"] == "path" else []
            stamp = None if resolution.get("on_controller") else pin["originals"].get(part["location"])
            originals.append(Original(paths=[*named, part["location"]], stamp=stamp, sha256=part["sha256"]))
    return originals


def named_path(file: File, setting: str, is_in_folder: bool) -> str:
    """A setting names the first part of a model, or a folder of safetensors and a quant."""
    if is_in_folder:
        return posixpath.join(re.sub(r":\w+$", "", setting), file["name"])
    return posixpath.join(posixpath.dirname(setting), posixpath.basename(file["location"]))


def is_stored_copy(real_path: str) -> bool:
    """A user may name a file in a store, which then cannot count as the original of itself."""
    return bool(re.search(r"/models/[0-9a-f]{64}/data\.gguf$", real_path))


def is_git_clone(path: str) -> bool:
    return any(os.access(f"{path}/{name}", os.F_OK) for name in (".git", "objects"))
