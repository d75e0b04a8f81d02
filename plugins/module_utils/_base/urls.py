"""Which URLs can be fetched, and how to show one in a message."""

from __future__ import annotations

from urllib.parse import urlsplit

_DEFAULT_PORTS = {"http": 80, "https": 443}


def is_http_url(url: str) -> bool:
    try:
        return bool(origin_of(url)[1])
    except (KeyError, ValueError):
        return False


def host_in_url(host: str) -> str:
    """An IPv6 address needs brackets before a port."""
    return f"[{host}]" if ":" in host else host


def redact(url: str) -> str:
    """The URL without its user, password, query and fragment."""
    if not is_http_url(url):
        return "an invalid URL"  # any part of it could be the secret
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def origin_of(url: str) -> tuple[str, str | None, int]:
    parts = urlsplit(url)
    default_port = _DEFAULT_PORTS[parts.scheme]
    return parts.scheme, parts.hostname, parts.port or default_port
