"""The numbers in a model's header, and the shape of what one layer remembers."""

from __future__ import annotations

from typing import Any, NamedTuple

from .._base.errors import FleetError
from .header import MAX_LAYERS, Header

MAX_DIMENSION = 2**31


class Layer(NamedTuple):
    heads: int = 0  # that are cached
    key_size: int = 0  # numbers for each head and token
    value_size: int = 0
    window: int = 0  # tokens that it looks back, or 0 for all
    state: int = 0  # numbers of recurrent state for each slot
    drafts: bool = False  # it runs only for multi-token prediction
    passes: int = 1  # a looped model runs a layer several times, with a cache for each
    stride: int = 1  # tokens that are compressed into one cell
    indexes: bool = False  # it holds an indexer's keys, which pick the tokens to attend to
    rotated: bool = False  # its keys are rotated even if they are not quantized
    extras: tuple[Layer, ...] = ()  # the further caches of the same block


class Metadata:
    """The header's numbers, each checked as it is read."""

    def __init__(self, header: Header) -> None:
        self._values = header["metadata"]
        self.architecture = header["architecture"]
        self.blocks = self.number("block_count", least=1, most=MAX_LAYERS)

    @property
    def trunk(self) -> int:
        """The blocks before those for multi-token prediction. A file that holds only those runs them as its trunk."""
        return self.blocks - self.number("nextn_predict_layers", most=self.blocks) or self.blocks

    def number(self, key: str, default: int = 0, least: int = 0, most: int = MAX_DIMENSION) -> int:
        """The value, or the largest where each layer has its own."""
        value = self._values.get(key, default)
        return max(self._checked(key, value if isinstance(value, list) else [value], least, most))

    def listed(self, key: str) -> list[int]:
        """The array, or nothing if the header has none."""
        value = self._values.get(key)
        return self._checked(key, value) if value and isinstance(value, list) else []

    def per_layer(self, key: str, default: list[int]) -> list[int]:
        value = self._values.get(key, default)
        values = value if isinstance(value, list) else [value] * self.blocks
        return [*self._checked(key, values), *[0] * self.blocks][: self.blocks]

    def all_but_every(self, period_key: str, period: int, list_key: str, first: bool = False) -> list[int]:
        """Marks the layers that the header lists, or else the trunk but for the last, or first, of each period."""
        if isinstance(self._values.get(list_key), list):
            return self.per_layer(list_key, [])
        period, trunk = self.number(period_key, period), self.trunk
        places = range(self.blocks) if first else range(1, self.blocks + 1)
        return [index < trunk and (not period or place % period != 0) for index, place in enumerate(places)]

    def _checked(self, key: str, values: list[Any], least: int = 0, most: int = MAX_DIMENSION) -> list[int]:
        if not values or not all(isinstance(value, int) and least <= value <= most for value in values):
            raise FleetError(
                f"The model's GGUF header has no usable {self.architecture}.{key}, so its memory cannot be planned. "
                "Set llama_model to another file."
            )
        return values
