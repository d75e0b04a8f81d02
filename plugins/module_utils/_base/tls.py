"""Checking a certificate against its key."""

from __future__ import annotations

import base64
import hashlib
import re
from pathlib import Path

NOT_A_PAIR = "llama_tls_cert and llama_tls_key are not a pair. Give a PEM certificate and its unencrypted key."


def is_pair(certificate: Path, key: Path) -> bool:
    import ssl  # slow, and most runs have no certificate

    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key, password=lambda: b"")
    except ssl.SSLError:
        return False
    return True


def first_certificate(pem: str) -> str:
    """The server's own, without any key that is in the same text."""
    found = re.search(r"-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----", pem, re.DOTALL)
    return found[0] if found else ""


def fingerprints_of(pem: str) -> list[str]:
    """The SHA-256 of the server's own certificate, if there is one."""
    body = re.sub(r"-----[A-Z ]+-----", "", first_certificate(pem))
    try:
        return [hashlib.sha256(base64.b64decode(body)).hexdigest()] if body else []
    except ValueError:
        return []  # the check of the pair refuses it
