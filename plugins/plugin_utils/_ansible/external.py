"""Looking at the servers that someone else runs. The controller asks them over HTTP."""

from __future__ import annotations

from ...module_utils._base.errors import FleetError
from ...module_utils._server.client import Server
from ...module_utils._server.probe import probe
from .._plan.endpoints import url_of
from .._plan.hosts import ExternalServer
from .._settings.typed import ServerSettings

PROBE_SECONDS = 120


def look_at(address: str, server: ServerSettings) -> ExternalServer:
    url = url_of(address, server.host, server.port, bool(server.tls_cert))
    client = Server(url, server.external_key, validate_certs=False)  # nor does the gateway
    try:
        return ExternalServer(probe(client, timeout=PROBE_SECONDS, busy_ok=True))
    except FleetError as error:
        if error.kind == "wrong_key":
            problem = "refuses llama_external_key" if server.external_key else "needs a key"
            raise FleetError(
                f"The external server at {url} {problem}. Set llama_external_key for this host to one of its keys. "
                "It is sent no key of llama_api_key."
            ) from None
        raise FleetError(f"The controller's probe of this external server failed. {error}") from None
