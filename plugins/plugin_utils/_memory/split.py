"""Deal one model's layers out to a head and its workers, so that each fills the same share of its memory."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from ...module_utils._base.sizes import human_size
from ...module_utils._contracts.spec import PlannedMemory
from .footprint import DRIVER_ON_GPU, DRIVER_ON_HOST, PROCESS, footprint, layers_on_gpu
from .placement import Placement
from .sizing import LEAST_CONTEXT, STEP, Room, Tenant, largest, without_caches

CPU = "CPU"
HEAD = ""  # in place of a node's name


class Seat(NamedTuple):
    """A device that takes layers."""

    node: str
    device: str  # as its own node names it
    budget: int
    on_card: bool  # or in the main memory


class Part(NamedTuple):
    seat: Seat
    layers: int
    need: int


class Split(NamedTuple):
    tenant: Tenant
    parts: list[Part]  # in the order of the layers
    beside_cards: int  # the main memory of a head that has cards

    def fits(self, room: Room) -> bool:
        return self.beside_cards <= room.main and all(part.need <= part.seat.budget for part in self.parts)

    def memory_on(self, node: str) -> PlannedMemory:
        own = [part for part in self.parts if part.seat.node == node]
        need = sum(part.need for part in own)
        host = self.beside_cards if node == HEAD else PROCESS + DRIVER_ON_HOST
        return {"main": host, "gpu": need} if own[0].seat.on_card else {"main": need, "gpu": 0}


def seats_of(node: str, room: Room, placement: Placement) -> list[Seat]:
    if not placement.devices:
        return [Seat(node, CPU, room.spare_main, False)]
    if room.spills or not placement.shares:
        own = max(room.gpu, 0) if placement.shares else 0
        return [Seat(node, placement.devices[0], int(min(own + room.spare_main, room.reach)), False)]
    # Which name a card has is not certain, so each counts as the smallest.
    cards = frozenset().union(*placement.shares)
    budget = min(room.spare_on(cards) // len(cards), *(room.cards[index] for index in cards))
    return [Seat(node, device, budget, True) for device in placement.devices]


def fit_split(tenant: Tenant, room: Room, lent: Sequence[Seat]) -> Split:
    """With the largest automatic context that fits. If none does, with the smallest."""
    own = seats_of(HEAD, room, tenant.placement)
    # llama.cpp keeps the first layers on a CPU. A head's GPU takes the last, so that no logits cross the network.
    seats = [*own, *lent] if own[0].device == CPU else [*lent, *own]
    wanted = tenant.load.context
    is_automatic = isinstance(tenant.server.ctx_size, str)
    contexts = [*range(LEAST_CONTEXT, wanted, STEP), wanted] if is_automatic else [wanted]

    def fitted(candidate: Tenant) -> Split:
        context = largest(contexts, lambda each: _deal(candidate.resized(context=each), seats).fits(room))
        return _deal(candidate.resized(context=context or contexts[0]), seats)

    split = fitted(tenant)
    return split if split.fits(room) else fitted(without_caches(tenant))


def refusal(split: Split, head: str) -> str:
    server, context = split.tenant.server, split.tenant.load.context
    figures = "; ".join(
        f"{x.seat.node or head} would need {human_size(x.need)} of {human_size(max(x.seat.budget, 0))}"
        for x in split.parts
    )
    return (
        f"{server.alias} does not fit in the memory of this node and its workers, with {context} tokens: {figures}. "
        "Add a node to llama_workers, lower llama_ctx_size, or choose a smaller quant. "
        "To skip this check, set llama_memory_check=false."
    )


def _deal(tenant: Tenant, seats: Sequence[Seat]) -> Split:
    header, whole = tenant.resolution["header"], tenant.footprint
    remote = replace(tenant.load, backend="rpc", gpu_layers="all")
    layers = layers_on_gpu(header, remote)
    graphs = footprint(tenant.resolution, remote).on_each_gpu - DRIVER_ON_GPU
    # A tensor is held whole once more while it crosses the network.
    passing = max(header["output_bytes"], header["tensor_bytes"] // len(layers))
    first = next(seat for seat in seats if seat.node == HEAD)

    def fixed(seat: Seat) -> int:
        if seat.node != HEAD:
            on_host = PROCESS + passing + DRIVER_ON_HOST * (seat.device != CPU)
            return graphs + DRIVER_ON_GPU * (seat.device != CPU) + on_host * (not seat.on_card)
        if seat.on_card:
            return whole.on_gpu - sum(layers) if seat is first else whole.on_each_gpu
        keeps_embeddings = seat.device == CPU and header["tied_output"]  # the worker's output is a copy of them
        return whole.total - sum(layers) + passing + layers[-1] * keeps_embeddings

    def filled(share: float) -> list[Part]:
        """Every seat gets a layer, and the last gets the rest."""
        parts, left = [], list(layers)
        for index, seat in enumerate(seats):
            count, need, later = 0, fixed(seat), len(seats) - index - 1
            while len(left) > later and (not count or not later or need + left[0] <= share * seat.budget):
                count, need = count + 1, need + left.pop(0)
            parts.append(Part(seat, count, need))
        return parts

    low, high = 0.0, 64.0
    for _step in range(24):
        middle = (low + high) / 2
        *_others, last = filled(middle)
        low, high = (low, middle) if last.need <= middle * last.seat.budget else (middle, high)
    return Split(tenant, filled(high), whole.total - whole.on_gpu + passing if first.on_card else 0)
