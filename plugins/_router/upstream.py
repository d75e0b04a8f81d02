"""Connections to the servers, and the gateway's own questions to them."""

from __future__ import annotations

import asyncio
import hashlib
import json
from types import MappingProxyType
from typing import Any, Callable, Mapping, NamedTuple, Sequence, TypeVar

import aiohttp
from yarl import URL

from .fleet import Server

CONNECT_SECONDS = 2
ANSWER_SECONDS = 2
LONGEST_ANSWER = 4 << 20
NO_HEADERS: Mapping[str, str] = MappingProxyType({})
_T = TypeVar("_T")


class Reply(NamedTuple):
    status: int
    body: bytes

    def json(self) -> dict[str, Any]:
        try:
            document = json.loads(self.body)
        except ValueError:
            return {}
        return document if isinstance(document, dict) else {}

    def models(self) -> list[dict[str, Any]]:
        listed = self.json().get("data")
        return [entry for entry in listed if isinstance(entry, dict)] if isinstance(listed, list) else []


NO_REPLY = Reply(502, b"")


class _Pins(aiohttp.Fingerprint):
    """While a certificate is replaced, a server may show either."""

    def __init__(self, certificates: Sequence[str]) -> None:
        super().__init__(bytes.fromhex(certificates[0]))
        self._certificates = certificates

    def check(self, transport: asyncio.Transport) -> None:
        shown = transport.get_extra_info("ssl_object").getpeercert(binary_form=True)
        if hashlib.sha256(shown).hexdigest() not in self._certificates:
            super().check(transport)


class Upstream:
    def __init__(self) -> None:
        self.session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, force_close=True),  # older servers drop a connection after a stream
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=CONNECT_SECONDS),
            skip_auto_headers=("Accept-Encoding", "User-Agent", "Content-Type"),
            auto_decompress=False,
        )

    async def send(
        self, server: Server, key: str, method: str, target: str, headers: Mapping[str, str], body: object = None
    ) -> aiohttp.ClientResponse:
        return await self.session.request(
            method, url_of(server, target), data=body, allow_redirects=False, **options_for(server, key, headers)
        )

    async def fetch(
        self, server: Server, key: str, target: str, headers: Mapping[str, str] = NO_HEADERS, body: bytes | None = None
    ) -> Reply:
        async with await self.send(server, key, "POST" if body else "GET", target, headers, body) as response:
            text = b""
            while len(text) < LONGEST_ANSWER and (piece := await response.content.readany()):
                text += piece
            return Reply(response.status, text)

    async def ask(
        self,
        server: Server,
        key: str,
        target: str,
        headers: Mapping[str, str] = NO_HEADERS,
        body: bytes | None = None,
        seconds: float = ANSWER_SECONDS,
    ) -> Reply:
        try:
            return await asyncio.wait_for(self.fetch(server, key, target, headers, body), seconds)
        except (aiohttp.ClientError, OSError, asyncio.TimeoutError):
            return NO_REPLY

    async def remembered(
        self,
        server: Server,
        key: str | None,
        target: str,
        read: Callable[[Reply], _T],
        headers: Mapping[str, str] = NO_HEADERS,
    ) -> _T | None:
        """A server is asked once, and again after it has been down, as it is at each restart."""
        downs = server.downs
        if server.is_up and key is not None and server.answers.get(target, (None,))[0] != downs:
            reply = await self.ask(server, key, target, headers)
            if reply.status < 300 or reply.status == 404:
                server.answers[target] = downs, read(reply)
        known: _T | None = server.answers.get(target, (None, None))[1]
        return known


def url_of(server: Server, target: str) -> URL:
    host = f"[{server.address}]" if ":" in server.address else server.address
    return URL(f"{'https' if server.route['tls'] else 'http'}://{host}:{server.route['port']}{target}", encoded=True)


def options_for(server: Server, key: str, headers: Mapping[str, str]) -> dict[str, Any]:
    certificates = server.route["certificates"] if server.route["tls"] else []
    return {
        "headers": {**headers, "Authorization": f"Bearer {key}"} if key else headers,
        "ssl": _Pins(certificates) if certificates else False,
    }
