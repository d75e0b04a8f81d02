"""Asking a proxy for a connection to another host, with HTTP's CONNECT or with SOCKS 5."""

from __future__ import annotations

import base64
import http.client
import ipaddress
import socket
from contextlib import closing

from .proxies import Proxy
from .urls import host_in_url

_SOCKS, _CONNECT = 5, 1
_NO_LOGIN, _PASSWORD = 0, 2
_IPV4, _NAME, _IPV6 = 1, 3, 4
_SOCKS_REFUSALS = {2: "its rules forbid it", 3: "no route", 4: "no route", 5: "the connection was refused"}
NEEDS_LOGIN = "it needs a valid user and password"


class TunnelRefusedError(Exception):
    """The text is the proxy's reason."""


def open_tunnel(connection: socket.socket, proxy: Proxy, host: str, port: int) -> None:
    """`connection` leads to the proxy, and afterwards to the host."""
    if proxy.scheme == "http":
        _ask_http(connection, proxy, host, port)
    else:
        _log_in_to_socks(connection, proxy)
        _ask_socks(connection, proxy, host, port)


def login_header(proxy: Proxy) -> dict[str, str]:
    if proxy.login is None:
        return {}
    return {"Proxy-Authorization": f"Basic {base64.b64encode(':'.join(proxy.login).encode()).decode()}"}


def reason_of(status: int) -> str:
    return f"HTTP {status}, {NEEDS_LOGIN}" if status == 407 else f"HTTP {status}"


def _ask_http(connection: socket.socket, proxy: Proxy, host: str, port: int) -> None:
    """http.client's own tunnel hides the status, and before Python 3.11 garbles an IPv6 address."""
    target = f"{host_in_url(host.encode('idna').decode())}:{port}"
    headers = "".join(f"{name}: {value}\r\n" for name, value in {"Host": target, **login_header(proxy)}.items())
    connection.sendall(f"CONNECT {target} HTTP/1.1\r\n{headers}\r\n".encode())
    with closing(http.client.HTTPResponse(connection, method="CONNECT")) as answer:
        answer.begin()
        if not 200 <= answer.status < 300:
            raise TunnelRefusedError(reason_of(answer.status))


def _log_in_to_socks(connection: socket.socket, proxy: Proxy) -> None:
    methods = [_NO_LOGIN, _PASSWORD] if proxy.login else [_NO_LOGIN]
    connection.sendall(bytes([_SOCKS, len(methods), *methods]))
    version, method = _receive(connection, 2)
    if version != _SOCKS:
        raise TunnelRefusedError("it does not speak SOCKS 5")
    if method not in methods:
        raise TunnelRefusedError(NEEDS_LOGIN)
    if method == _PASSWORD and proxy.login:
        connection.sendall(b"\x01" + b"".join(_counted(part.encode()) for part in proxy.login))
        if _receive(connection, 2)[1]:
            raise TunnelRefusedError(NEEDS_LOGIN)


def _ask_socks(connection: socket.socket, proxy: Proxy, host: str, port: int) -> None:
    if proxy.scheme == "socks5":  # with socks5h, the proxy looks the name up
        host = str(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0][4][0])
    connection.sendall(bytes([_SOCKS, _CONNECT, 0]) + _socks_address(host) + port.to_bytes(2, "big"))
    _version, refusal, _reserved, kind = _receive(connection, 4)
    if refusal:
        raise TunnelRefusedError(_SOCKS_REFUSALS.get(refusal, f"SOCKS error {refusal}"))
    size = {_IPV4: 4, _IPV6: 16}.get(kind) or _receive(connection, 1)[0]
    _receive(connection, size + 2)  # the proxy's own address and port


def _socks_address(host: str) -> bytes:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return bytes([_NAME]) + _counted(host.encode("idna"))
    return bytes([_IPV4 if address.version == 4 else _IPV6]) + address.packed


def _counted(data: bytes) -> bytes:
    return bytes([len(data)]) + data


def _receive(connection: socket.socket, size: int) -> bytes:
    data = b""
    while len(data) < size:
        more = connection.recv(size - len(data))
        if not more:
            raise TunnelRefusedError("it closed the connection")
        data += more
    return data
