"""The bytes of KV cache and recurrent state that llama-server allocates, after src/llama-kv-cache*.cpp."""

from __future__ import annotations

from typing import NamedTuple

from .architectures import Layer, Metadata, is_known, layers_of
from .header import BLOCKS, Header
from .sparse_attention import COMPRESSED

# The server's name for a cache type -> its ggml type
CACHE_TYPES = {
    "f32": 0, "f16": 1, "bf16": 30, "f8_e4m3": 43, "q8_0": 8, "q5_1": 7, "q5_0": 6, "q4_1": 3, "q4_0": 2, "iq4_nl": 20,
}  # fmt: skip
FLOAT = 4
_CELL_MULTIPLE = 256
_SMALLEST_ROTATION = 64


class CacheOptions(NamedTuple):
    context: int  # of one slot
    parallel: int = 1
    type_k: str = "f16"
    type_v: str = "f16"
    ubatch: int = 512
    flash_attn: bool = True
    swa_full: bool = False
    mtp: bool = False
    rollback: int = 0  # drafted tokens that a recurrent state must be able to take back
    shared: bool = False  # the slots share one cache of `context` tokens

    @property
    def streams(self) -> int:
        return 1 if self.shared else self.parallel

    def cells(self, window: int = 0, stride: int = 1) -> int:
        """Tokens, or groups of `stride` tokens, that a layer keeps for one stream."""
        windows = window * self.parallel if self.shared else window
        tokens = min(self.context, windows + self.ubatch) if window and not self.swa_full else self.context
        return _padded(-(-_padded(tokens) // stride))


class Cache(NamedTuple):
    by_layer: list[int]
    checkpoint: int  # a copy of what one slot cannot rewind
    known: bool  # or else the figures are cautious ones

    @property
    def total(self) -> int:
        return sum(self.by_layer)


def cache_of(header: Header, options: CacheOptions) -> Cache:
    layers = layers_of(header)
    if Metadata(header).architecture in COMPRESSED:  # each slot gets a whole cache, whatever the flags say
        options = options._replace(shared=False)
    # Without flash attention the values are transposed, and all as wide as the widest.
    least_values = 0 if options.flash_attn else max(layer.heads * layer.value_size for layer in layers)
    by_layer, irreversible, drafted = [0] * len(layers), 0, 0
    for index, layer in ((index, part) for index, block in enumerate(layers) for part in (block, *block.extras)):
        if layer.drafts:  # the draft context has cache types of its own
            size = _kv_bytes(layer, options._replace(type_k="f16", type_v="f16"), least_values) if options.mtp else 0
            by_layer[index] += size * options.streams
            drafted += size
            continue
        size, state = _kv_bytes(layer, options, least_values), layer.state * FLOAT
        slots = size * options.streams + state * (1 + options.rollback) * options.parallel
        by_layer[index] += (slots + _rotations(layer, options)) * layer.passes
        irreversible += state * layer.passes
        if layer.window and not options.swa_full:
            irreversible += _kv_bytes(layer, options._replace(shared=False), least_values) * layer.passes
    return Cache(by_layer, irreversible + drafted if irreversible else 0, is_known(header))


def _padded(cells: int) -> int:
    return cells + -cells % _CELL_MULTIPLE


def _kv_bytes(layer: Layer, options: CacheOptions, least_values: int) -> int:
    """For one stream."""
    cells, values = options.cells(layer.window, layer.stride), layer.heads * layer.value_size
    if layer.value_size and not layer.indexes:
        values = max(values, least_values)
    return _bytes(cells * layer.heads * layer.key_size, options.type_k) + _bytes(cells * values, options.type_v)


def _bytes(numbers: int, cache_type: str) -> int:
    block_numbers, block_bytes = BLOCKS[CACHE_TYPES[cache_type]]
    return numbers * block_bytes // block_numbers


def _rotations(layer: Layer, options: CacheOptions) -> int:
    """Keys and values are rotated before they are quantized, each by a square matrix that the layer keeps."""

    def matrix(side: int, head_size: int, cache_type: str, always: bool = False) -> int:
        rotated = always or BLOCKS[CACHE_TYPES[cache_type]][0] > 1
        return side * side * FLOAT if rotated and head_size and head_size % _SMALLEST_ROTATION == 0 else 0

    largest_power_of_two = layer.key_size & -layer.key_size
    keys = matrix(largest_power_of_two, layer.key_size, options.type_k, layer.rotated)
    return keys + matrix(_SMALLEST_ROTATION, layer.value_size, options.type_v)
