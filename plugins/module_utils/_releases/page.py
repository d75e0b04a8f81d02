"""llama.cpp's chat page for a server behind a gateway.

Such a server serves a folder, which holds its gate, in place of the page that is built into its engine. So the engine
runs for a moment without a model, and its page is copied into that folder.
"""

from __future__ import annotations

import gzip
import http.client
import posixpath
import re
import secrets
import socket
import subprocess
import time
from pathlib import Path
from typing import Iterator

from .._base import files, store
from .._base.layout import Instance
from .._system import docker, services
from .release import Release

SECONDS = 30
_FILE = re.compile(
    rb"""["'`(]([\w./~@-]{1,200}\.(?:m?js|css|json|webmanifest|svg|png|jpg|webp|ico|woff2?|ttf|wasm))\b"""
)
_NAMES_FILES = (".html", ".js", ".mjs", ".css", ".webmanifest")


def provide(instance: Instance, release: Release) -> None:
    """Once for each engine and boot. A server starts without its page if that fails."""
    engine = store.manifest(release.engine)
    has_page = release.is_behind_gateway and not release.server_spec["hides_page"]
    edition = engine["edition"] if engine and has_page else None
    record = instance.run / "page.json"
    if (files.load(record) or {}).get("edition") == edition:
        return
    for path in [record, instance.page, *instance.gate.iterdir()]:
        files.remove(path)
    try:
        if edition:
            _copy(instance, release)
            files.save(record, {"edition": edition})
    except (OSError, http.client.HTTPException) as error:
        files.remove(instance.page)
        services.log(f"serving without the chat page, which could not be copied from the engine: {error}")


def _copy(instance: Instance, release: Release) -> None:
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        port = listener.getsockname()[1]
    command = release.without_model(port, secrets.token_hex(), instance.container)
    with command.start() as process:
        try:
            for name, content in files_of(port, process):
                path = instance.page if name == "index.html" else instance.gate / name
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)
        finally:
            process.kill()
            if release.spec["engine"]["kind"] == "image":
                docker.remove_container(instance.container)


def files_of(port: int, process: subprocess.Popen[bytes]) -> Iterator[tuple[str, bytes]]:
    """A server does not list its files, so this follows the names in them. An engine may have no page."""
    deadline = time.monotonic() + SECONDS
    waiting, seen = ["index.html"], {"index.html"}
    while waiting:
        if time.monotonic() > deadline or process.poll() is not None:
            raise OSError("llama-server did not serve its page without a model")
        try:
            content = _get(port, waiting[-1])
        except ConnectionRefusedError:
            time.sleep(0.05)
            continue
        name = waiting.pop()
        if content is not None:
            yield name, content
            named = _named_in(name, content) - seen
            waiting += named
            seen |= named


def _named_in(name: str, content: bytes) -> set[str]:
    """Each name is tried from the file's folder and from the top."""
    written = {each.decode() for each in _FILE.findall(content)} if name.endswith(_NAMES_FILES) else set()
    folders = ("/", f"/{Path(name).parent}")
    return {posixpath.normpath(posixpath.join(folder, each)).lstrip("/") for folder in folders for each in written}


def _get(port: int, name: str) -> bytes | None:
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=10)
    try:
        connection.request("GET", "/" if name == "index.html" else f"/{name}", headers={"Accept-Encoding": "gzip"})
        reply = connection.getresponse()
        content = reply.read()
    finally:
        connection.close()
    if reply.status != 200:
        return None
    return gzip.decompress(content) if reply.getheader("Content-Encoding") == "gzip" else content
