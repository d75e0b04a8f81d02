"""Reads the GGUF header of a file on this machine, or of one on a server without downloading the rest."""

from __future__ import annotations

import os
import stat
import time
from contextlib import closing
from pathlib import Path
from typing import BinaryIO

from .._base import http
from .._base.errors import FleetError
from .._base.sizes import MIB
from .._base.urls import redact
from .._gguf.header import Gguf, GgufError, read_gguf

FIRST_RANGE = MIB
RANGE_GROWTH = 4  # the 10 MB header of a large vocabulary takes three requests
HEADER_TIMEOUT = 300.0  # seconds in all, however slowly the server sends


def read_local(path: Path, label: str | None = None) -> tuple[Gguf, int]:
    """The header and the file's size, checked against each other."""
    try:
        if not stat.S_ISREG(path.stat().st_mode):  # opening a pipe would hang
            raise GgufError(f"{path} is not a regular file.")
        with path.open("rb") as stream:
            size = os.fstat(stream.fileno()).st_size
            return read_gguf(stream, label or str(path), size), size
    except OSError as error:
        raise FleetError(f"Cannot read {path}: {error.strerror}. Check the path and its permissions.") from None


def read_remote(url: str, token: str | None) -> tuple[Gguf, int | None]:
    """The header and the file's size, checked against each other if the server tells the size."""

    def attempt() -> tuple[Gguf, int | None]:
        with closing(_RangeStream(url, token)) as stream:
            return read_gguf(stream, redact(url), stream.size), stream.size

    return http.retried(attempt)


def write_skeleton(url: str, token: str | None, size: int, path: Path) -> None:
    """A sparse file with the header and the length of the one on the server."""
    with closing(_RangeStream(url, token)) as stream, path.open("wb") as file:
        read_gguf(_Copying(stream, file), redact(url), size)
        file.truncate(size)


class _Copying:
    def __init__(self, stream: _RangeStream, copy: BinaryIO) -> None:
        self._stream, self._copy = stream, copy

    def read(self, size: int) -> bytes:
        data = self._stream.read(size)
        self._copy.write(data)
        return data


class _RangeStream:
    """Reads from the start in ever larger ranges. A server that ignores them is read until we hang up."""

    def __init__(self, url: str, token: str | None) -> None:
        self._url = url
        self._token = token
        self._deadline = time.monotonic() + HEADER_TIMEOUT
        self._position = 0
        self._span = FIRST_RANGE
        self._response = self._request()
        self.size = self._response.total

    def read(self, size: int) -> bytes:
        if time.monotonic() > self._deadline:
            raise FleetError(
                f"{redact(self._url)} did not send a GGUF header within {HEADER_TIMEOUT:.0f} s. "
                "Use a faster server, or copy the file to the node and give its path."
            )
        data = self._response.read_some(size)
        if not data and "Content-Range" in self._response.headers and self._position != self.size:
            self._response.close()
            self._span *= RANGE_GROWTH
            self._response = self._request()
            data = self._response.read_some(size)
        self._position += len(data)
        return data

    def close(self) -> None:
        self._response.close()

    def _request(self) -> http.Response:
        try:
            response = http.get(
                self._url, self._token, {"Range": f"bytes={self._position}-{self._position + self._span - 1}"}
            )
        except http.RefusedError as error:
            if error.status == 416:
                raise GgufError(f"{redact(self._url)} is truncated: it ends inside its GGUF header.") from None
            raise
        if response.offset != self._position:
            response.close()
            raise http.TransientError(f"{redact(self._url)} sent a different byte range than was requested.")
        return response
