"""Reads files that are not GGUF while a model is looked up: on this machine, or on a server."""

from __future__ import annotations

import hashlib
import posixpath
import re
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Callable, Iterator

from .._base import http
from .._base.errors import FleetError
from .._base.sizes import MIB, human_size
from .._base.urls import redact
from .._contracts.model import File
from .._gguf.header import Header

MAX_TEXT = 4 * MIB
NO_HEADER = Header(
    architecture="",
    name="",
    metadata={},
    vocab_size=0,
    has_chat_template=False,
    split_count=1,
    tensor_bytes=0,
    input_bytes=0,
    output_bytes=0,
    tied_output=False,
    min_size=0,
    block_tensors=None,
)


@contextmanager
def opened(origin: str, token: str | None, most: int = 0) -> Iterator[Callable[[int], bytes]]:
    """The function that reads from a path or a URL. A server is asked for `most` bytes, if that is given."""
    if not origin.startswith("/"):
        with closing(http.get(origin, token, {"Range": f"bytes=0-{most - 1}"} if most else {})) as response:
            yield response.read
        return
    try:
        with Path(origin).open("rb") as stream:
            yield stream.read
    except OSError as error:
        raise FleetError(f"Cannot read {origin}: {error.strerror}. Check the path and its permissions.") from None


def read_text(origin: str, token: str | None) -> bytes:
    def read_once() -> bytes:
        with opened(origin, token) as read:
            return read(MAX_TEXT + 1)

    content, label = http.retried(read_once), origin if origin.startswith("/") else redact(origin)
    if len(content) > MAX_TEXT:
        raise FleetError(
            f"{label} is larger than {human_size(MAX_TEXT)}, the limit for a text file. Check llama_model."
        )
    if re.match(rb"(?i)\s*<(!doctype html|html)", content):
        raise FleetError(f"{label} is an HTML page. Set llama_model to a direct link to the raw file.")
    if not content.strip():
        raise FleetError(f"{label} is empty. Check llama_model.")
    return content


def text_file(origin: str, token: str | None, location: str, commit: str | None = None) -> File:
    content, name = read_text(origin, token), re.sub(r"[^A-Za-z0-9._-]+", "_", posixpath.basename(location))
    return File(
        role="text",
        name=name.lstrip("._-")[:150] or "file",
        size=len(content),
        sha256=hashlib.sha256(content).hexdigest(),
        revision=commit,
        location=location,
    )


def checksum(origin: str, token: str | None) -> str:
    digest = hashlib.sha256()
    with opened(origin, token) as read:
        for block in iter(lambda: read(MIB), b""):
            digest.update(block)
    return digest.hexdigest()
