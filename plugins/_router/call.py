"""One request, from its arrival to the end of its answer."""

from __future__ import annotations

import asyncio
import contextlib
import json
import time
from typing import Mapping

from aiohttp import web

from . import paths
from .answers import Meter
from .bodies import Question
from .errors import RefusalError
from .fleet import Client, Server
from .upstream import NO_HEADERS

CLIENT_HEADER, ENCODING_HEADER = "x-llamafleet-client", "x-llamafleet-encoding"  # HAProxy sets both


class Call:
    def __init__(self, request: web.BaseRequest) -> None:
        self.request = request
        self.method = "GET" if request.method == "HEAD" else request.method
        self.path = paths.without_version(request.path)
        self.started = time.monotonic()
        self.cleanup = contextlib.ExitStack()
        self.task: asyncio.Future[None] | None = None
        self.response: web.StreamResponse | None = None  # once the answer has begun
        self.is_routine = False  # it is neither logged nor counted
        self.client: Client | None = None
        self.body = b""
        self.question = Question()
        self.model = ""
        self.is_waiting = False  # for a slot
        self.waited = 0.0
        self.server: Server | None = None
        self.meter: Meter | None = None
        self.outlives_client = False
        self.is_complete = False
        self.has_lost_client = False
        self.verdict: RefusalError | None = None  # why the gateway has ended it

    @property
    def key(self) -> str:
        """As llama-server finds it."""
        given = self.request.headers.get("Authorization", "")
        if not given:
            return self.request.headers.get("X-Api-Key", "")
        return given[len("Bearer ") :] if given.startswith("Bearer ") else given

    def end(self, verdict: RefusalError | None = None) -> None:
        self.verdict = self.verdict or verdict
        if self.task and not self.is_complete:
            self.task.cancel()

    def lose_client(self) -> None:
        self.has_lost_client = True
        if not self.outlives_client:
            self.end()

    def reply(self, body: bytes, content_type: str, status: int = 200, headers: Mapping[str, str] = NO_HEADERS) -> None:
        own = {"Content-Type": content_type, **self.cors_headers(), **headers}
        self.response = web.Response(status=status, body=body, headers=own)

    def reply_json(self, document: object, status: int = 200, headers: Mapping[str, str] = NO_HEADERS) -> None:
        self.reply(json.dumps(document).encode(), "application/json; charset=utf-8", status, headers)

    def refuse(self, refusal: RefusalError) -> None:
        if self.response is None:
            headers = {"Retry-After": str(refusal.retry_after)} if refusal.retry_after else {}
            self.reply_json(refusal.document(), refusal.status, headers)
        else:
            self.verdict = refusal
            self.cut()

    def cut(self) -> None:
        """Without the last chunk, so that the answer never seems whole."""
        if self.request.transport:
            self.request.transport.close()

    async def begin(self, status: int, headers: Mapping[str, str]) -> web.StreamResponse:
        self.response = web.StreamResponse(status=status, headers=headers)
        if not self.has_lost_client:
            await self.response.prepare(self.request)
        return self.response

    async def begin_events(self) -> web.StreamResponse:
        return await self.begin(200, {"Content-Type": "text/event-stream", **self.cors_headers()})

    def cors_headers(self) -> dict[str, str]:
        origin = self.request.headers.get("Origin", "")
        if not origin or not origin.isascii():
            return {}
        return {"Access-Control-Allow-Origin": origin, "Access-Control-Expose-Headers": "retry-after"}
