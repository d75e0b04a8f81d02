"""Which proxy a request takes. The variables mean what they mean to curl, and no_proxy may also name ports."""

from __future__ import annotations

import ipaddress
import re
from typing import Iterable, Mapping, NamedTuple
from urllib.parse import unquote, urlsplit

from .errors import OutOfReachError
from .urls import host_in_url, is_http_url, origin_of

SCHEMES = ("http", "socks5", "socks5h")
DEFAULT_PORT = 1080


class Proxy(NamedTuple):
    variable: str
    scheme: str
    host: str
    port: int
    login: tuple[str, str] | None

    def __str__(self) -> str:
        """For messages, so without the login."""
        return f"the proxy {host_in_url(self.host)}:{self.port} in {self.variable}"


def proxy_for(url: str, environment: Mapping[str, str]) -> Proxy | None:
    variable = _first_set(environment, f"{urlsplit(url).scheme}_proxy", "all_proxy")
    if not variable or is_exempt(url, environment):
        return None
    return _parsed(variable, environment[variable])


def is_exempt(url: str, environment: Mapping[str, str]) -> bool:
    _scheme, host, port = origin_of(url)
    return any(_covers(entry, (host or "").rstrip("."), port) for entry in _exemptions(environment))


def spelled_out(environment: Mapping[str, str], urls: Iterable[str]) -> dict[str, str]:
    """The environment for apt or git, which know fewer variables and no ranges, so that they choose as we do."""
    result = dict(environment)
    for name in ("http_proxy", "https_proxy"):
        value = environment.get(_first_set(environment, name, "all_proxy"), "").strip()
        if value and _with_scheme(value).startswith("http://"):
            result[name] = _with_scheme(value)
    exempt = [origin_of(url)[1] or "" for url in urls if is_http_url(url) and is_exempt(url, environment)]
    if exempt:
        result["no_proxy"] = ",".join(dict.fromkeys([*_exemptions(environment), *exempt]))
    return result


def _first_set(environment: Mapping[str, str], *names: str) -> str:
    """Lower case comes before upper case, and an empty variable counts as unset."""
    spellings = [spelling for name in names for spelling in (name, name.upper())]
    return next((spelling for spelling in spellings if environment.get(spelling, "").strip()), "")


def _exemptions(environment: Mapping[str, str]) -> list[str]:
    return re.findall(r"[^,\s]+", environment.get(_first_set(environment, "no_proxy"), "").lower())


def _covers(entry: str, host: str, port: int) -> bool:
    """As in curl, no name is looked up: a range covers only a URL that holds an address."""
    with_port = re.fullmatch(r"(\[.*\]|[^:]*):([0-9]+)", entry)
    if with_port:
        return int(with_port[2]) == port and _covers(with_port[1], host, port)
    if entry == "*":
        return True
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        domain = entry.lstrip("*").strip(".")
        return host == domain or host.endswith(f".{domain}")
    try:
        return address in ipaddress.ip_network(re.sub(r"[\[\]]", "", entry), strict=False)
    except ValueError:
        return False


def _with_scheme(value: str) -> str:
    return value if "://" in value else f"http://{value}"


def _parsed(variable: str, value: str) -> Proxy:
    # The value may hold a password, so the message does not quote it.
    unusable = OutOfReachError(
        f"{variable} names no proxy that can be used. Write it as http://HOST:PORT or socks5h://HOST:PORT."
    )
    try:
        parts = urlsplit(_with_scheme(value.strip()))
        port = parts.port or DEFAULT_PORT
    except ValueError:
        raise unusable from None
    # A password with a bare / or # in it would be cut there, and its start shown as the host and port.
    if parts.scheme not in SCHEMES or not parts.hostname or "@" in parts.path + parts.query + parts.fragment:
        raise unusable
    login = None if parts.username is None else (unquote(parts.username), unquote(parts.password or ""))
    return Proxy(variable, parts.scheme, parts.hostname, port, login)
