"""Settings that are each valid, but cannot hold together."""

from __future__ import annotations

import ipaddress
from collections.abc import Iterable

from .typed import Values


def of_server(values: Values) -> Iterable[tuple[str, str]]:
    """Each problem, with the settings whose own mistakes would make it a false alarm. The first is at fault."""
    if not values["model"] and values["runtime"] != "external":
        yield "No model is named. Set llama_model, llama_profile or llama_instances.", "model instances runtime"
    if not values["api_key"] and not values["allow_anonymous"] and not ipaddress.ip_address(values["host"]).is_loopback:
        yield (
            "llama_api_key is empty, so anyone on the network could use the server. "
            "Set a key, or llama_host=127.0.0.1, or llama_allow_anonymous=true.",
            "api_key allow_anonymous host",
        )
    if bool(values["tls_cert"]) != bool(values["tls_key"]):
        yield (
            "Set both llama_tls_cert and llama_tls_key. With only one of them, the server would use plain HTTP.",
            "tls_cert tls_key",
        )
    engine = values["engine"] if values["runtime"] == "native" else None
    if engine == "archive" and not values["archive_sha256"]:
        yield (
            "llama_engine=archive needs llama_archive_sha256. A release's page shows it beside each archive.",
            "archive_sha256 runtime",
        )
    if engine == "existing" and not values["engine_path"]:
        yield "llama_engine=existing needs llama_engine_path, the llama-server on the node.", "engine_path runtime"
