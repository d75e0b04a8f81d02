"""Each model's queue. Keys take turns, and a key's own requests keep their order unless one waits for its cache."""

from __future__ import annotations

import itertools
import time
from collections import deque
from dataclasses import dataclass, field
from typing import Callable, Sequence

from . import caches
from .bodies import Prefix
from .fleet import Client, Fleet, Server

MOST_WAITING_FOR_CACHES = 8  # of a key. Each is looked at again whenever a slot is free


@dataclass(eq=False)
class Ticket:
    client: Client
    model: str
    sent_name: str | None  # the model in the body
    prefixes: Sequence[Prefix]
    weight: int  # the answers that it asks for at once
    wake: Callable[[], None]  # it has left the queue: with a server, turned away, or as its model has no server
    server: Server | None = None
    is_turned_away: bool = False
    since: float = field(default_factory=time.monotonic)


class Queues:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._lines: dict[str, dict[str, deque[Ticket]]] = {}  # by model and by tag
        self._last_turns: dict[tuple[str, str], int] = {}  # likewise
        self._turns = itertools.count(1)
        self._caches = caches.Caches()

    def length(self, model: str) -> int:
        return sum(map(len, self._lines.get(model, {}).values()))

    def join(self, ticket: Ticket, longest: int) -> None:
        """In a full queue, the key with the most requests loses its newest."""
        lines = self._lines.setdefault(ticket.model, {})
        own = lines.setdefault(ticket.client.tag, deque())
        own.append(ticket)
        self._hand_out(ticket.model)
        if self.length(ticket.model) > longest:
            newest = max([own, *lines.values()], key=len)[-1]
            newest.is_turned_away = True
            self._call(newest)

    def leave(self, ticket: Ticket) -> None:
        """Give up the slot, or the place in the queue."""
        if server := ticket.server:
            server.busy -= ticket.weight
            ticket.server = None
            self._hand_out(ticket.model)
        elif ticket in self._lines.get(ticket.model, {}).get(ticket.client.tag, ()):
            self._remove(ticket)

    def review(self) -> None:
        """After a change of routes or of a server's health."""
        for model, lines in list(self._lines.items()):
            self._hand_out(model)
            for line in list(lines.values()):
                names = {ticket.sent_name for ticket in line}
                lost = {name for name in names if not self._fleet.usable_servers(line[0].client, model, name)}
                for ticket in [ticket for ticket in line if ticket.sent_name in lost]:
                    self._call(ticket)

    def end_waits(self) -> None:
        """For requests that have waited long enough for their caches."""
        for model in list(self._lines):
            self._hand_out(model)

    def _hand_out(self, model: str) -> None:
        while self._serve_next(model):
            pass

    def _serve_next(self, model: str) -> bool:
        lines = self._lines.get(model, {})
        for tag in sorted(lines, key=lambda tag: self._last_turns.get((model, tag), 0)):
            for place, ticket in enumerate(lines[tag]):
                usable = self._fleet.usable_servers(ticket.client, model, ticket.sent_name)
                if not self._fleet.free_server(usable, {}):
                    if len(usable) == len(self._fleet.models[model].servers if model in self._fleet.models else ()):
                        return False  # all are full, for every key
                    break
                if server := self._server_for(ticket, usable, may_wait=place < MOST_WAITING_FOR_CACHES):
                    self._serve(ticket, server)
                    return True
        return False

    def _server_for(self, ticket: Ticket, usable: Sequence[Server], may_wait: bool) -> Server | None:
        """None while it is better to wait for a busy one."""
        held = self._caches.held(ticket.model, ticket.client.tag, ticket.prefixes)
        own = caches.own_parts(held, ticket.prefixes)
        free = self._fleet.free_server(usable, own)
        if free is None or not may_wait:
            return free
        most = max(own.get(server, 0) for server in usable if server is free or server.busy >= server.route["slots"])
        is_waiting = time.monotonic() - ticket.since < caches.seconds_worth_waiting(most - held.get(free, 0), free)
        return None if is_waiting else free

    def _serve(self, ticket: Ticket, server: Server) -> None:
        server.busy += ticket.weight
        server.is_cold = False
        server.turn = self._last_turns[ticket.model, ticket.client.tag] = next(self._turns)
        self._caches.remember(ticket.model, ticket.client.tag, ticket.prefixes, server)
        ticket.server = server
        self._call(ticket)

    def _call(self, ticket: Ticket) -> None:
        self._remove(ticket)
        ticket.wake()

    def _remove(self, ticket: Ticket) -> None:
        lines = self._lines[ticket.model]
        lines[ticket.client.tag].remove(ticket)
        if not lines[ticket.client.tag]:
            del lines[ticket.client.tag]
