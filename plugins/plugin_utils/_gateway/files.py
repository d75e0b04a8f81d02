"""The files that give a gateway its routes and keys, and the router's code."""

from __future__ import annotations

import functools
import hashlib
import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ...module_utils._base import layout
from ...module_utils._base.files import FORMAT, digest
from ...module_utils._contracts.keys import Access, stored_access
from ...module_utils._contracts.router import Bounds, Route, RouterTable
from ...module_utils._contracts.routes import CERTIFICATE, CONFIG, TABLE, UNIT, GatewayChange, RouterCode, router_unit
from .._memory import gateway as memory
from .._plan.node_files import imported_sources
from .._settings.role_data import COLLECTION, ROLES
from . import haproxy
from .host import Gateway

OLDEST_HAPROXY = [2, 2]
QUEUE_LENGTH = 512
LARGE_QUEUE_LENGTH = 64
QUEUE_SECONDS = 600  # as long as OpenAI's and Anthropic's clients wait
MAX_NESTING = 1000
_UNITS = ROLES / "gateway/files"


class GatewayWork(NamedTuple):
    change: GatewayChange
    generation: str  # that HAProxy must run afterwards


def work_for(gateway: Gateway, routes: Sequence[Route], access: Access) -> GatewayWork:
    state, code, change = gateway.state, router_code(), GatewayChange()
    texts, generation = _texts(gateway, routes, access)
    if outdated := {path: text for path, text in texts.items() if state["installed"][path] != _checksum(text)}:
        change["files"] = outdated
    is_running = state["running"] == generation and state["enabled"] and outdated.keys() <= {str(TABLE)}
    if state["router"] != code["version"]:
        change["router"] = code
    elif not is_running:
        change["router"] = {**code, "sources": {}}
    return GatewayWork(change, generation)


def configured(gateway: Gateway, routes: list[Route], access: Access) -> Gateway:
    """The gateway once that work is done."""
    texts, generation = _texts(gateway, routes, access)
    state = gateway.state.copy()
    state["installed"] = {**state["installed"], **{path: _checksum(text) for path, text in texts.items()}}
    state.update({"listener": gateway.listener, "routes": routes, "access": access})
    state.update({"missing_packages": [], "has_account": True})
    state.update({"running": generation, "enabled": True, "router": router_code()["version"]})
    return replace(gateway, state=state)


def with_access(gateway: Gateway, access: Access) -> tuple[GatewayChange, Gateway]:
    """The change of nothing but who may come in, and the gateway after it."""
    text, state = table_text(gateway.state["routes"], access, gateway.state["memory"]), gateway.state.copy()
    state.update({"access": access, "installed": {**state["installed"], str(TABLE): _checksum(text)}})
    return GatewayChange(files={str(TABLE): text}), replace(gateway, state=state)


def table_text(routes: Sequence[Route], access: Access, host_memory: int) -> str:
    bounds = Bounds(
        max_body=memory.MAX_BODY,
        small_body=memory.SMALL_BODY,
        small_memory=memory.SMALL_MEMORY,
        large_memory=memory.large_bodies(host_memory) * memory.MAX_BODY,
        stream_memory=memory.STREAM_MEMORY,
        max_nesting=MAX_NESTING,
        queue_length=QUEUE_LENGTH,
        queue_seconds=QUEUE_SECONDS,
        large_queue_length=LARGE_QUEUE_LENGTH,
    )
    table = RouterTable(routes=list(routes), access=stored_access(access), bounds=bounds)
    return json.dumps({"format": FORMAT, **table}, indent=1, sort_keys=True)


@functools.cache
def router_code() -> RouterCode:
    """Its version begins with the digest of its sources, by which a gateway finds them damaged."""
    folder = COLLECTION / "plugins"

    def read(path: str) -> bytes | None:
        return (folder / path).read_bytes() if (folder / path).is_file() else None

    found = imported_sources(["_router.main"], read)
    sources = {f"llamafleet/{path}": source.decode() for path, source in found.items()}
    sources["__main__.py"] = "from llamafleet._router.main import main\n\nmain()\n"
    unit = (_UNITS / router_unit("VERSION")).read_text()
    version = f"{digest(sources)}-{digest(unit, 4)}"
    return RouterCode(version=version, sources=sources, unit=unit.replace("VERSION", version))


def _texts(gateway: Gateway, routes: Sequence[Route], access: Access) -> tuple[dict[str, str], str]:
    """By path, in the order in which they are written."""
    settings, texts = gateway.settings, dict[Path, str]()
    if not gateway.only_routes:
        texts[CERTIFICATE] = settings.tls_cert + settings.tls_key
    certificate = _checksum(texts[CERTIFICATE]) if texts else gateway.state["installed"][str(CERTIFICATE)]
    texts[CONFIG], generation = haproxy.render(gateway.listener, certificate)
    texts[layout.UNITS / UNIT] = (_UNITS / UNIT).read_text()
    texts[TABLE] = table_text(routes, access, gateway.state["memory"])
    return {str(path): text for path, text in texts.items()}, generation


def _checksum(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
