"""Each model's queue. Keys take turns, and a key's own requests keep their order."""

from __future__ import annotations

import itertools
from collections import deque
from dataclasses import dataclass
from typing import Callable

from .fleet import Client, Fleet, Server

KNOWN_CONVERSATIONS = 10_000


@dataclass(eq=False)
class Ticket:
    client: Client
    model: str
    sent_name: str | None  # the model in the body
    conversation: str | None
    weight: int  # the answers that it asks for at once
    wake: Callable[[], None]  # it has left the queue: with a server, turned away, or as its model has no server
    server: Server | None = None
    is_turned_away: bool = False


class Queues:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._lines: dict[str, dict[str, deque[Ticket]]] = {}  # by model and by tag
        self._last_turns: dict[tuple[str, str], int] = {}  # likewise
        self._turns = itertools.count(1)
        self._conversations: dict[tuple[str, str, str], Server] = {}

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

    def _hand_out(self, model: str) -> None:
        while self._serve_next(model):
            pass

    def _serve_next(self, model: str) -> bool:
        lines = self._lines.get(model, {})
        for tag in sorted(lines, key=lambda tag: self._last_turns.get((model, tag), 0)):
            ticket = lines[tag][0]
            conversation = (model, tag, ticket.conversation or "")
            usable = self._fleet.usable_servers(ticket.client, model, ticket.sent_name)
            if server := self._fleet.free_server(usable, self._conversations.get(conversation)):
                server.busy += ticket.weight
                server.is_cold = False
                server.turn = self._last_turns[model, tag] = next(self._turns)
                if ticket.conversation:
                    self._remember(conversation, server)
                ticket.server = server
                self._call(ticket)
                return True
            if len(usable) == len(self._fleet.models[model].servers if model in self._fleet.models else ()):
                break  # all are full, for every key
        return False

    def _remember(self, conversation: tuple[str, str, str], server: Server) -> None:
        self._conversations.pop(conversation, None)
        self._conversations[conversation] = server
        if len(self._conversations) > KNOWN_CONVERSATIONS:
            del self._conversations[next(iter(self._conversations))]

    def _call(self, ticket: Ticket) -> None:
        self._remove(ticket)
        ticket.wake()

    def _remove(self, ticket: Ticket) -> None:
        lines = self._lines[ticket.model]
        lines[ticket.client.tag].remove(ticket)
        if not lines[ticket.client.tag]:
            del lines[ticket.client.tag]
