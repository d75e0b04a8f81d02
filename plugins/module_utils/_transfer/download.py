"""Fetches one file and verifies it, resuming what an earlier try or run has left."""

from __future__ import annotations

import errno
import hashlib
import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Callable, Iterator, Optional, Union

from .._base import http
from .._base.errors import FleetError, NoSpaceError, OtherBytesError
from .._base.sizes import GIB, MIB, human_size
from .._base.urls import redact
from .._contracts.jobs import OnProgress
from .._gguf.header import SNIFF_BYTES, GgufError, check_magic, is_web_page
from .headers import read_local

STALL_TIMEOUT = 30.0  # seconds without a byte
RETRY_DELAYS = (1.0, 2.0, 4.0, 8.0, 15.0, 30.0)  # between tries that gain nothing
FIRST_CONTACT_RETRIES = 1  # a host that has never answered is more likely wrong than busy
MAX_RETRY_AFTER = 301.0  # the Hub counts requests in windows of five minutes
MAX_WAITING = 2 * MAX_RETRY_AFTER  # seconds in all, without a new byte
SPAN = GIB  # of one request, to a server that refuses to send a whole file
PROGRESS_INTERVAL = 0.5
SPACE_MARGIN = 256 * MIB  # the system and the running server need some too

Token = Union[str, None, Callable[[], Optional[str]]]  # a function is asked before each request, for one that expires


class _CorruptError(OtherBytesError):
    """The bytes on disk are wrong, and of no use to a later run."""


def fetch(
    origin: str,
    partial: Path,
    *,
    size: int | None,
    sha256: str | None,
    token: Token,
    progress: OnProgress,
    gguf: bool = True,
    rate: int = 0,
    neighbour: str = "",
    setting: str = "",
) -> str:
    """Leaves the file from a URL or an absolute path at `partial`, verified and synced, and returns its SHA-256.

    `gguf` is true for a model and false for an engine's archive. The token is sent to the origin, whatever it is.
    `rate` caps the bytes a second. `neighbour` is the certificate of one, which is not waited for, and is judged by
    the checksum alone. So is a file of any other kind, for which `setting` is the one that messages name.
    """
    transfer = _Transfer(origin, partial, size, sha256, token, progress, gguf, rate, neighbour, setting)
    try:
        return transfer.run()
    except _CorruptError:
        transfer.discard()
        raise
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise FleetError(f"Cannot store {transfer.label}: {error}. Check that file and llama_data_dir.") from None
        transfer.discard()  # a full disk would harm the server that is running
        raise NoSpaceError(
            f"The disk of {partial.parent} filled up after {human_size(transfer.done)} of {transfer.label}, "
            "which were deleted again. Free some space, or set llama_data_dir to a larger disk."
        ) from None


def require_space(path: Path, needed: int, what: str) -> None:
    """Refuses unless the disk of `path`, which need not exist yet, has room for `needed` bytes and a margin."""
    folder = next(folder for folder in (path, *path.parents) if folder.is_dir())
    free = shutil.disk_usage(folder).free
    if needed > 0 and free < needed + SPACE_MARGIN:
        raise NoSpaceError(
            f"Not enough disk space for {what}: it needs {human_size(needed)} and {human_size(SPACE_MARGIN)} to spare, "
            f"and {folder} has {human_size(free)} free. Free some space, or set llama_data_dir to a larger disk."
        )


class _Transfer:
    """Between steps, `done` and the digest cover exactly the bytes in the partial file."""

    def __init__(
        self,
        origin: str,
        partial: Path,
        size: int | None,
        sha256: str | None,
        token: Token,
        progress: OnProgress,
        gguf: bool,
        rate: int,
        neighbour: str,
        setting: str,
    ) -> None:
        self.label = origin if origin.startswith("/") else redact(origin)
        self.done = 0
        self._origin = origin
        self._partial = partial
        self._version_file = partial.with_name(f"{partial.name}.version")
        self._expected_size = size
        self._total = size
        self._sha256 = sha256.lower() if sha256 else None
        self._token = token if callable(token) else lambda: token
        self._progress = progress
        self._gguf = gguf
        self._rate = rate
        self._neighbour = neighbour
        self._is_any_file = bool(setting)
        self._setting = setting or ("llama_model" if gguf else "llama_archive_url")
        self._digest = hashlib.sha256()
        self._resumed = False
        self._in_spans = False
        self._reported_at = float("-inf")

    def run(self) -> str:
        self._partial.parent.mkdir(parents=True, exist_ok=True)
        if self._origin.startswith("/"):
            self._copy()
            return self._verify()
        self._adopt_partial()
        try:
            self._download()
            return self._verify()
        except _CorruptError:
            if not self._resumed:
                raise
        self._restart()  # the fault may lie in the older bytes, or where the download resumed
        self._download()
        return self._verify()

    def discard(self) -> None:
        self._partial.unlink(missing_ok=True)
        self._version_file.unlink(missing_ok=True)

    def _restart(self) -> None:
        self.discard()
        self._partial.touch()
        self.done, self._total = 0, self._expected_size
        self._digest, self._resumed = hashlib.sha256(), False

    def _adopt_partial(self) -> None:
        present = self._partial.stat().st_size if self._partial.exists() else 0
        if not 0 < present <= (self._total or present) or not (self._sha256 or self._saved_version()):
            self._restart()
            present = 0
        require_space(self._partial, (self._total or 0) - present, self.label)
        with self._partial.open("rb") as stream:
            for chunk in _chunks(stream.read):
                self._count(chunk)
        self._resumed = self.done > 0

    def _copy(self) -> None:
        self._restart()
        with Path(self._origin).open("rb") as stream:
            self._expect(os.fstat(stream.fileno()).st_size)
            self._append(stream.read(SNIFF_BYTES), stream.read)

    def _download(self) -> None:
        # Only new bytes count as progress: a server that ignores ranges can send the same bytes for ever.
        furthest, failures, waited, answered = self.done, 0, 0.0, False
        while True:
            try:
                if self._request_more():
                    return
            except http.TransientError as error:
                answered = answered or not isinstance(error, http.UnreachableError)
                if self.done > furthest:
                    furthest, failures, waited = self.done, 0, 0.0
                retries = len(RETRY_DELAYS) if answered and not self._neighbour else FIRST_CONTACT_RETRIES
                asked = min(error.retry_after, MAX_RETRY_AFTER)
                if failures >= retries or waited + asked > MAX_WAITING:
                    raise self._given_up(error, failures + 1) from None
                if asked:
                    self._progress(self.done, self._total, asked)
                time.sleep(max(RETRY_DELAYS[failures], asked))
                failures, waited = failures + 1, waited + asked

    def _given_up(self, error: http.TransientError, tries: int) -> FleetError:
        limited = self._gguf and isinstance(error, http.RateLimitError)
        return error.reworded(
            f"{error} Gave up after {tries} tries, with {human_size(self.done)} fetched. Run again to continue."
            + (f" {http.rate_limit_advice(self._token())}" if limited else "")
        )

    def _request_more(self) -> bool:
        """Makes one request, and returns whether it was the last."""
        if self._sha256 and self.done and self.done == self._total:
            return True
        before, response = self.done, self._open()
        if response is None:
            return True
        with closing(response):
            start = b""
            if response.offset == 0:
                start = response.read(SNIFF_BYTES)
                self._check_start(start)  # before a login page costs us the partial file
                self._restart()
                self._save_version(response)
            elif response.offset != self.done or not (self._sha256 or _version(response) == self._saved_version()):
                self._restart()
                raise http.TransientError(f"{self.label} did not continue the file where it had stopped.")
            else:
                self._resumed = True
            self._expect(response.total)
            self._append(start, _paced(response.read_block if self._neighbour else response.read_some, self._rate))
        if self._total is None or self.done >= self._total:
            return True
        if not self._in_spans or self.done != before + SPAN:
            raise http.TransientError(f"The transfer from {self.label} was interrupted.")
        if not (self._sha256 or self._saved_version()):
            raise FleetError(
                f"{self.label} comes only in ranges, with no ETag or date to show that they are of one file. "
                "Set llama_model_sha256."
            )
        return False

    def _open(self) -> http.Response | None:
        """The rest of the file or all of it, as the server chooses; None if the checksum must decide."""
        # Without a checksum, only the server can confirm that old and new bytes are of one file.
        version = "" if self._sha256 else self._saved_version()
        start = self.done if self._sha256 or version else 0
        headers = {"Range": f"bytes={start}-"} if start else {}
        if self._in_spans:  # no If-Range: for a changed file, it would ask for the whole
            headers = {"Range": f"bytes={start}-{start + SPAN - 1}"}
        elif start and version:
            headers["If-Range"] = version
        try:
            return http.get(self._origin, self._token(), headers, STALL_TIMEOUT, self._neighbour)
        except http.RefusedError as error:
            if error.status == 400 and not self._in_spans:  # how the Hub's CDN refuses a very large answer
                self._in_spans = True
                return self._open()
            if error.status != 416 or not start:
                uses_token = self._gguf and (self._token() or error.hub_code == "GatedRepo")
                token = " and llama_hf_token" if uses_token else ""
                raise FleetError(f"{error} Check {self._setting}{token}.") from None
        if self._sha256:
            self._resumed = True
            return None
        self._restart()
        return self._open()

    def _expect(self, announced: int | None) -> None:
        if announced is not None:
            if self._expected_size not in (None, announced):
                raise self._wrong_size(announced)
            self._total = announced
        require_space(self._partial, (self._total or 0) - self.done, self.label)

    def _append(self, start: bytes, read: Callable[[int], bytes]) -> None:
        with self._partial.open("ab") as stream:
            stream.write(start)
            self._count(start)
            for chunk in _chunks_ahead(read) if self._neighbour else _chunks(read):
                stream.write(chunk)
                self._count(chunk)
                if self._total is not None and self.done > self._total:
                    raise _CorruptError(f"{self.label} is longer than the {self._total:,} bytes expected. {self._fix}")

    def _count(self, chunk: bytes) -> None:
        self._digest.update(chunk)
        self.done += len(chunk)
        if time.monotonic() - self._reported_at >= PROGRESS_INTERVAL:
            self._reported_at = time.monotonic()
            self._progress(self.done, self._total, 0)

    def _check_start(self, start: bytes) -> None:
        if self._neighbour or self._is_any_file:
            return
        if is_web_page(start):
            raise FleetError(
                f"{self.label} is an HTML page, not the file. "
                f"Set {self._setting} to a direct link, "
                "and check whether a proxy or a login page answers instead."
            )
        try:
            if self._gguf:
                check_magic(start, self.label)
        except GgufError as error:
            raise FleetError(f"{error} Check {self._setting}.") from None

    def _verify(self) -> str:
        if self._expected_size not in (None, self.done):
            raise self._wrong_size(self.done)
        actual = self._digest.hexdigest()
        if self._sha256 not in (None, actual):
            also = "" if self._is_any_file else f" and llama_{'model' if self._gguf else 'archive'}_sha256"
            raise _CorruptError(
                f"{self.label} has SHA-256 {actual}, not {self._sha256}: it is corrupt, or another file. "
                f"The copy was deleted. Run again, and if this repeats, check {self._setting}{also}."
            )
        try:
            if self._gguf:
                read_local(self._partial, self.label)
        except GgufError as error:
            raise _CorruptError(f"{error} The copy was deleted. Set {self._setting} to a complete file.") from None
        with self._partial.open("rb") as stream:
            os.fsync(stream.fileno())
        self._version_file.unlink(missing_ok=True)
        self._progress(self.done, self.done, 0)
        return actual

    def _wrong_size(self, size: int) -> _CorruptError:
        return _CorruptError(f"{self.label} has {size:,} bytes, not the {self._expected_size:,} expected. {self._fix}")

    @property
    def _fix(self) -> str:
        is_pinned = self._setting == "llama_model"
        return "If it was replaced on purpose, set llama_update_model." if is_pinned else f"Check {self._setting}."

    def _save_version(self, response: http.Response) -> None:
        if not self._sha256 and _version(response):
            self._version_file.write_text(f"{self._origin_id()} {_version(response)}", "latin-1")

    def _saved_version(self) -> str:
        saved = self._version_file.read_text("latin-1") if self._version_file.exists() else ""
        origin_id, _space, version = saved.partition(" ")
        return version if origin_id == self._origin_id() and version.isprintable() else ""

    def _origin_id(self) -> str:
        return hashlib.sha256(self._origin.encode()).hexdigest()  # the URL itself may hold a secret


def _version(response: http.Response) -> str:
    """What If-Range accepts: a strong ETag, or else the date."""
    etag = response.headers.get("ETag", "")
    return etag if etag and not etag.startswith("W/") else response.headers.get("Last-Modified", "")


def _paced(read: Callable[[int], bytes], rate: int) -> Callable[[int], bytes]:
    """Reading slowly makes TCP slow the sender down."""
    due = time.monotonic()

    def read_slowly(limit: int) -> bytes:
        nonlocal due
        chunk = read(min(limit, rate // 10 + 1))
        now = time.monotonic()
        due = max(due, now - 0.1) + len(chunk) / rate  # no burst is allowed after a stall
        time.sleep(max(due - now, 0))
        return chunk

    return read_slowly if rate else read


def _chunks(read: Callable[[int], bytes]) -> Iterator[bytes]:
    return iter(lambda: read(MIB), b"")


def _chunks_ahead(read: Callable[[int], bytes]) -> Iterator[bytes]:
    """Another core decrypts the next chunk, while this one is hashed and written."""
    with ThreadPoolExecutor(1) as reader:
        coming = reader.submit(read, MIB)
        while chunk := coming.result():
            coming = reader.submit(read, MIB)
            yield chunk
