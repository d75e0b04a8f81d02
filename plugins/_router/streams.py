"""Answers that outlive their connection. The chat page resumes and stops them by an ID that it has chosen.

The router keeps them itself, by key. A server would hand one to any key, and go on with it uncounted.
"""

from __future__ import annotations

import asyncio
import time
from collections import Counter
from typing import Callable

from .call import Call
from .errors import RefusalError

KEPT_SECONDS = 300  # after its end
KEPT_STREAMS = 64  # of one key
LONGEST_ID = 400
PIECE = 1 << 16


class Stream:
    def __init__(self, call: Call) -> None:
        self.call: Call | None = call  # until it is done
        self.text = bytearray()
        self.dropped = 0  # bytes before that text
        self.started_at = int(time.time())
        self.completed_at = 0
        self.is_whole = False
        self.news = asyncio.Event()

    def tell(self) -> None:
        self.news.set()
        self.news = asyncio.Event()


class Streams:
    def __init__(self, memory: Callable[[], int]) -> None:
        self._memory = memory
        self._streams: dict[tuple[str, str], Stream] = {}  # by tag and ID
        self._bytes = 0

    def open(self, call: Call, tag: str, name: str) -> Stream:
        self.stop(tag, name)
        finished = [key for key, stream in self._streams.items() if key[0] == tag and not stream.call]
        for key in finished[:-KEPT_STREAMS]:
            self._forget(key)
        stream = self._streams[tag, name[:LONGEST_ID]] = Stream(call)
        call.outlives_client = True
        call.cleanup.callback(_close, stream)
        return stream

    def append(self, stream: Stream, piece: bytes) -> None:
        stream.text += piece
        stream.tell()
        self._bytes += len(piece)
        if self._bytes > self._memory():
            self._shrink()

    def stop(self, tag: str, name: str) -> None:
        stream = self._streams.get((tag, name[:LONGEST_ID]))
        if stream:
            self._forget((tag, name[:LONGEST_ID]))
            if stream.call:
                stream.call.end()

    def expire(self) -> None:
        oldest = time.time() - KEPT_SECONDS
        for key in [key for key, stream in self._streams.items() if not stream.call and stream.completed_at < oldest]:
            self._forget(key)

    def look_up(self, tag: str, names: object) -> list[dict[str, object]]:
        """With several models, the page adds ::MODEL to an ID, but looks it up without."""
        asked = {name for name in names if isinstance(name, str)} if isinstance(names, list) else set()
        return [
            {
                "conversation_id": name,
                "is_done": stream.call is None,
                "total_bytes": stream.dropped + len(stream.text),
                "started_at": stream.started_at,
                "completed_at": stream.completed_at,
            }
            for (owner, name), stream in self._streams.items()
            if owner == tag and (name in asked or name.partition("::")[0] in asked)
        ]

    async def resume(self, call: Call, tag: str) -> None:
        stream = self._streams.get((tag, call.request.query.get("conv_id", "")[:LONGEST_ID]))
        start = call.request.query.get("from") or "0"
        if stream is None:
            raise RefusalError(404, "Stream not found or expired")
        if not (start.isascii() and start.isdigit() and len(start) < 16):
            raise RefusalError(400, "Invalid 'from' offset")
        place = int(start)
        while place >= stream.dropped:
            response = await call.begin_events() if call.response is None else call.response
            piece, news = bytes(stream.text[place - stream.dropped : place - stream.dropped + PIECE]), stream.news
            place += len(piece)
            if piece:
                await response.write(piece)
            elif stream.call:
                await news.wait()
            else:
                return None if stream.is_whole else call.cut()
        raise RefusalError(400, "Stream offset lost, please restart")

    def _shrink(self) -> None:
        """The key that holds the most loses the text of its longest."""
        shares: Counter[str] = Counter()
        for (tag, _name), stream in self._streams.items():
            shares[tag] += len(stream.text)
        self._bytes = sum(shares.values())
        for greediest, _share in shares.most_common(1):
            own = [stream for (tag, _name), stream in self._streams.items() if tag == greediest]
            longest = max(own, key=lambda stream: len(stream.text))
            self._bytes -= len(longest.text)
            longest.dropped += len(longest.text)
            longest.text.clear()

    def _forget(self, key: tuple[str, str]) -> None:
        self._bytes -= len(self._streams.pop(key).text)


def _close(stream: Stream) -> None:
    stream.is_whole = stream.call is not None and stream.call.is_complete
    stream.call, stream.completed_at = None, int(time.time())
    stream.tell()
