"""Looking at the servers that someone else runs. The controller asks them over HTTP."""

from __future__ import annotations

from ...module_utils._base.errors import FleetError
from ...module_utils._server.client import Deadline, Server
from ...module_utils._server.probe import probe
from .._plan.endpoints import url_of
from .._plan.hosts import ExternalServer
from .._settings.typed import ServerSettings

PROBE_SECONDS, KEY_SECONDS = 120, 20


def look_at(address: str, server: ServerSettings) -> ExternalServer:
    url = url_of(address, server.host, server.port, bool(server.tls_cert))
    try:
        keys = [key for key in server.api_key if _client(url, key).get("/props", Deadline(KEY_SECONDS)).status != 401]
        client = _client(url, next(iter(keys or server.api_key), None))
        return ExternalServer(probe(client, timeout=PROBE_SECONDS, busy_ok=True), keys)
    except FleetError as error:
        raise FleetError(f"The controller's probe of this external server failed. {error}") from None


def _client(url: str, key: str | None) -> Server:
    return Server(url, key, validate_certs=False)  # nor does the gateway
