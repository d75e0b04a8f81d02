"""The secrets that a node needs. No log may show them."""

from __future__ import annotations

from ...module_utils._contracts.jobs import EngineAccess, JobSecrets
from ...module_utils._contracts.model import ModelAccess, Source
from ...module_utils._contracts.spec import Secrets
from .reader import NodeSettings, ServerSettings


def release_secrets(settings: NodeSettings) -> dict[str, Secrets]:
    return {
        server.name: Secrets(
            keys=server.api_key, environment=server.env, tls_cert=server.tls_cert, tls_key=server.tls_key
        )
        for server in settings.instances
    }


def engine_access(server: ServerSettings) -> EngineAccess:
    url = server.archive_url if server.engine == "archive" and server.archive_url else server.source_url
    return EngineAccess(url=url, environment=server.env)


def model_access(server: ServerSettings, model: Source) -> ModelAccess:
    return ModelAccess(model=model, mmproj=server.mmproj, endpoint=server.hf_endpoint, token=server.hf_token or None)


def for_job(kind: str, settings: NodeSettings) -> JobSecrets:
    servers = settings.instances
    if kind == "engine":
        return {"engines": {server.name: engine_access(server) for server in servers}}
    if kind == "model":
        return {"models": {server.name: model_access(server, server.model) for server in servers if server.model}}
    return {"releases": release_secrets(settings)} if kind == "release" else {}
