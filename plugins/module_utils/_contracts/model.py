"""Where a model comes from, and what it turns out to be: plain JSON that crosses between controller and node."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Literal, TypedDict, Union

from .._base import files, layout
from .._base.errors import OutOfReachError
from .._base.urls import redact
from .._gguf.header import Header

DEFAULT_REVISION = "main"


class HubSource(TypedDict):
    kind: Literal["hub"]
    repo: str
    revision: str
    file: str | None  # or a folder to choose from
    quant: str | None


class UrlSource(TypedDict):
    kind: Literal["url"]
    url: str  # may hold a password or a signed query: show it through describe() only


class PathSource(TypedDict):
    kind: Literal["path"]
    path: str  # on the node, or else on the controller


Source = Union[HubSource, UrlSource, PathSource]
Projector = Union[Source, Literal["auto"], None]
Role = Literal["model", "mmproj"]


class File(TypedDict):
    role: Role
    name: str  # safe as a file name, and keeps the suffix by which llama.cpp finds the other parts
    size: int | None
    sha256: str | None
    revision: str | None  # the Hub commit
    location: str  # the path in the repository, the last segment of the URL, or the path on the node


class Alternative(TypedDict):
    quant: str
    size: int


class _Whereabouts(TypedDict, total=False):
    on_controller: bool  # of the files that are named by a path


class Resolution(_Whereabouts):
    """Stored on nodes and printed in logs, so it holds no secret."""

    files: list[File]  # the model's parts in order, then the projector
    header: Header  # of the first part, but the tensors are those of all the parts
    alternatives: list[Alternative]  # the repository's other quants, smallest first


def is_path(location: str) -> bool:
    return location.startswith(("/", "./", "../"))


def require_file(path: str, setting: str) -> None:
    """A relative path starts at the inventory, so only the controller can have it."""
    if not (path.startswith("/") and os.access(path, os.R_OK)):
        raise OutOfReachError(f"{path} does not exist here. Check {setting}.")


def describe(source: Source) -> str:
    """The source as a user would write it, without secrets."""
    if source["kind"] == "url":
        return redact(source["url"])
    if source["kind"] == "path":
        return source["path"]
    revision = "" if source["revision"] == DEFAULT_REVISION else f"@{source['revision']}"
    file = f"/{source['file']}" if source["file"] else ""
    quant = f":{source['quant']}" if source["quant"] else ""
    return source["repo"] + revision + file + quant


class Pin(TypedDict):
    """The files that a model's name resolved to, so that later runs need no network and fetch nothing new."""

    name: str
    resolution: Resolution
    originals: dict[str, list[int] | None]  # the user's own files, each with its size and time when it was copied


class ModelAccess(TypedDict):
    """How to reach a model's files. It is secret."""

    model: Source
    mmproj: Projector
    endpoint: str
    token: str | None


def stored_pins() -> dict[Path, Pin | None]:
    """A node's pins, by file. One that is damaged is None."""
    return {path: files.load(path) for path in layout.STATE.glob("pins/*.json")}
