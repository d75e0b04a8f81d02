"""What a node must be told, and no log may show. A plan holds none of it."""

from __future__ import annotations

from typing import Any

from ...module_utils._releases.release import Secrets
from .reader import NodeSettings, ServerSettings


def for_release(server: ServerSettings) -> dict[str, Any]:
    secrets = Secrets(keys=server.api_key, environment=server.env, tls_cert=server.tls_cert, tls_key=server.tls_key)
    return {"release": secrets}


def for_engine(server: ServerSettings) -> dict[str, Any]:
    url = server.archive_url if server.engine == "archive" and server.archive_url else server.source_url
    return {"engine_url": url, "environment": server.env}


def for_model(server: ServerSettings) -> dict[str, Any]:
    """`mmproj` is set only where the projector has a source of its own."""
    mmproj = None if server.mmproj == "auto" else server.mmproj
    return {"model": server.model, "mmproj": mmproj, "endpoint": server.hf_endpoint, "token": server.hf_token or None}


def by_instance(kind: str, settings: NodeSettings) -> dict[str, Any]:
    needed = {"release": for_release, "engine": for_engine, "model": for_model}.get(kind)
    return {server.name: needed(server) for server in settings.instances} if needed else {}
