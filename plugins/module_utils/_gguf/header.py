"""Reads a GGUF header from a stream, in bounded memory and time."""

from __future__ import annotations

import math
import re
import struct
from typing import Any, Iterator, NamedTuple, Protocol, Sequence, TypedDict

from .._base.errors import FleetError
from .._base.sizes import MIB

SNIFF_BYTES = 256

# Each is several times what the largest real models need.
MAX_HEADER_BYTES = 128 * MIB
MAX_KEYS = 4096
MAX_TENSORS = 65536
MAX_STRINGS = 4_000_000  # in all arrays together
MAX_KEPT_NUMBERS = 65536  # likewise
MAX_NAME_BYTES = 1024
MAX_LAYERS = 1024  # a longer array is not a per-layer one, and is passed over

_CHUNK = 64 * 1024
_SMALL_TENSOR = 128 * 1024
_STRING, _ARRAY = 8, 9
_SCALARS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
_LENGTH = struct.Struct("<Q")

# ggml type -> (elements, bytes) of one block, after type_traits in ggml/src/ggml.c
# fmt: off
BLOCKS = {
    0: (1, 4), 1: (1, 2), 28: (1, 8), 30: (1, 2), 43: (1, 1),  # F32 F16 F64 BF16 F8_E4M3
    24: (1, 1), 25: (1, 2), 26: (1, 4), 27: (1, 8),  # I8 I16 I32 I64
    2: (32, 18), 3: (32, 20), 6: (32, 22), 7: (32, 24), 8: (32, 34), 9: (32, 36),  # Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q8_1
    10: (256, 84), 11: (256, 110), 12: (256, 144), 13: (256, 176), 14: (256, 210), 15: (256, 292),  # Q2_K to Q8_K
    19: (256, 50), 29: (256, 56), 16: (256, 66), 17: (256, 74), 22: (256, 82),  # IQ1_S IQ1_M IQ2_XXS IQ2_XS IQ2_S
    18: (256, 98), 21: (256, 110), 20: (32, 18), 23: (256, 136),  # IQ3_XXS IQ3_S IQ4_NL IQ4_XS
    34: (256, 54), 35: (256, 66), 39: (32, 17), 40: (64, 36),  # TQ1_0 TQ2_0 MXFP4 NVFP4
    41: (128, 18), 42: (64, 18),  # Q1_0 Q2_0
}
# The architectures that read a text and cannot write one
ENCODERS = {
    "bert", "eurobert", "gemma-embedding", "gemma-embedding2", "jina-bert-v2", "jina-bert-v3", "llama-embed",
    "modern-bert", "neo-bert", "nomic-bert", "nomic-bert-moe", "t5encoder",
}
# fmt: on


class _OfAnEncoder(TypedDict, total=False):
    has_classifier: bool  # the tensors that turn a text into a score


class Header(_OfAnEncoder):
    architecture: str  # empty in the later parts of a split model
    name: str
    metadata: dict[str, Any]  # the architecture's keys without their prefix: scalars and per-layer arrays
    vocab_size: int
    has_chat_template: bool
    split_count: int
    tensor_bytes: int
    input_bytes: int  # of the embedding tables, which stay in main memory
    output_bytes: int  # of the matrix that makes the logits
    tied_output: bool  # whether that matrix is the table of token embeddings
    min_size: int  # where the last tensor ends
    # A tensor's name within a block -> "block:KiB" for each block. Text, as Ansible is slow with long lists.
    block_tensors: dict[str, str] | None  # None until the file is there to read, as before a conversion


class Gguf(NamedTuple):
    header: Header
    tensors: dict[str, int]  # name -> bytes


class Stream(Protocol):
    def read(self, size: int, /) -> bytes:
        """At most `size` bytes, and none only at the end."""


class GgufError(FleetError):
    """The file's content is wrong, not its transfer. The caller knows which setting to name."""


def read_gguf(stream: Stream, label: str, size: int | None = None) -> Gguf:
    """Reads the header of the file that messages call `label`. Given its size, checks that the tensors fit in it."""
    reader = _Reader(stream, label)
    check_magic(reader.peek(SNIFF_BYTES), label)
    reader.skip(4)
    _check_version(reader.number("I"), label)
    tensor_count, key_count = reader.count(MAX_TENSORS, "tensors"), reader.count(MAX_KEYS, "keys")
    fields = {reader.name(): reader.value() for _index in range(key_count)}
    entries = sorted((reader.tensor() for _index in range(tensor_count)), key=lambda entry: entry.offset)

    alignment = fields.get("general.alignment", 32)
    if not isinstance(alignment, int) or alignment <= 0 or alignment & (alignment - 1):
        raise reader.damaged("an alignment that is not a power of two")
    data_start = reader.position + -reader.position % alignment
    min_size = max((data_start + entry.offset + (entry.size or 0) for entry in entries), default=reader.position)
    if size is not None and size < min_size:
        raise GgufError(f"{label} is truncated: it has {size:,} bytes and its tensors need {min_size:,}.")

    # A tensor of a type newer than our table is taken to fill the room up to the next one.
    ends = [entry.offset for entry in entries[1:]] + [(size or min_size) - data_start]
    tensors = {
        entry.name: end - entry.offset if entry.size is None else entry.size for entry, end in zip(entries, ends)
    }
    return Gguf(_summarise(fields, tensors, min_size), tensors)


def is_web_page(start: bytes) -> bool:
    return start.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<")


def check_magic(start: bytes, label: str) -> None:
    """Refuses a file whose first SNIFF_BYTES are not a GGUF's, and says what it is instead."""
    if start.startswith(b"GGUF"):
        return
    if not start:
        what = "it is empty"
    elif start[8:10] == b'{"':
        what = "it is in safetensors format, so name its folder or repository, and set llama_convert=true"
    elif is_web_page(start):
        what = "it is an HTML page, such as a login, an error or a preview of the file"
    elif start.startswith(b"version https://git-lfs"):
        what = "it is a git-lfs pointer, which `git lfs pull` replaces with the real file"
    elif start[:4] in (b"lmgg", b"fmgg", b"tjgg", b"algg"):
        what = "it is in the old GGML format, which llama.cpp no longer loads"
    else:
        what = "it does not start with the letters GGUF"
    raise GgufError(f"{label} is not a GGUF file: {what}.")


def _check_version(version: int, label: str) -> None:
    if version in (2 << 24, 3 << 24):
        raise GgufError(f"{label} is a GGUF for big-endian machines.")
    if version not in (2, 3):
        raise GgufError(f"{label} has GGUF version {version}, and only 2 and 3 are supported.")


def _summarise(fields: dict[str, Any], tensors: dict[str, int], min_size: int) -> Header:
    def typed(key: str, default: Any) -> Any:
        return fields[key] if type(fields.get(key)) is type(default) else default

    architecture = typed("general.architecture", "")
    prefix = f"{architecture}."
    tokens = fields.get("tokenizer.ggml.tokens")
    embeddings = tensors.get("token_embd.weight", 0)
    header: Header = {
        "architecture": architecture,
        "name": typed("general.name", ""),
        "metadata": {
            key[len(prefix) :]: value for key, value in fields.items() if key.startswith(prefix) and _is_json(value)
        },
        "vocab_size": tokens.length if isinstance(tokens, _Skipped) else typed(f"{prefix}vocab_size", 0),
        "has_chat_template": any(key.startswith("tokenizer.chat_template") for key in fields),
        "split_count": max(typed("split.count", 1), 1),  # merging the parts leaves 0
        "tensor_bytes": sum(tensors.values()),
        "input_bytes": embeddings + tensors.get("per_layer_token_embd.weight", 0),
        "output_bytes": tensors.get("output.weight", embeddings),
        "tied_output": "output.weight" not in tensors,
        "min_size": min_size,
        "block_tensors": _by_name_in_block(tensors),
    }
    # Except in Jina's, cls.weight is only a step towards the score, and a plain ModernBERT has one too.
    classifier = "cls.weight" if architecture == "jina-bert-v2" else "cls.output.weight"
    is_later_part = not architecture
    if architecture in ENCODERS or (is_later_part and classifier in tensors):
        header["has_classifier"] = classifier in tensors
    return header


def _by_name_in_block(tensors: dict[str, int]) -> dict[str, str]:
    """Norms and biases are too small to matter."""
    sizes: dict[str, list[str]] = {}
    for name, size in tensors.items():
        if size >= _SMALL_TENSOR and (found := re.fullmatch(r"blk\.([0-9]{1,4})\.(.+)", name)):
            sizes.setdefault(found[2], []).append(f"{found[1]}:{size // 1024}")
    return {name: " ".join(each) for name, each in sizes.items()}


def block_tensors(header: Header) -> Iterator[tuple[int, str, int]]:
    """The block, the full name and the bytes of each large tensor that is in a block."""
    for name, sizes in (header["block_tensors"] or {}).items():
        for block, kibibytes in (each.split(":") for each in sizes.split()):
            yield int(block), f"blk.{block}.{name}", int(kibibytes) * 1024


def joined(parts: Sequence[Header]) -> Header:
    """The header of a model that is split into these parts."""
    tables = [part["block_tensors"] or {} for part in parts]
    names = dict.fromkeys(name for table in tables for name in table)
    sizes = {name: " ".join(table[name] for table in tables if name in table) for name in names}
    whole: Header = {**parts[0], "tensor_bytes": sum(part["tensor_bytes"] for part in parts), "block_tensors": sizes}
    if "has_classifier" in whole:
        whole["has_classifier"] = any(part.get("has_classifier") for part in parts)
    return whole


def _is_json(value: object) -> bool:
    if isinstance(value, list):
        return all(map(math.isfinite, value))
    return math.isfinite(value) if isinstance(value, float) else not isinstance(value, _Skipped)


class _Skipped(NamedTuple):
    """Stands for a value that is too large to keep."""

    length: int


class _TensorEntry(NamedTuple):
    name: str
    offset: int
    size: int | None


class _Reader:
    """Decodes the header's fields in order, through a small buffer."""

    def __init__(self, stream: Stream, label: str) -> None:
        self._stream = stream
        self._label = label
        self._buffer = b""
        self._cursor = 0
        self._dropped = 0
        self._strings = 0
        self._kept_numbers = 0

    @property
    def position(self) -> int:
        return self._dropped + self._cursor

    def damaged(self, what: str) -> GgufError:
        return GgufError(f"{self._label} has a damaged GGUF header: it claims {what}.")

    def peek(self, size: int) -> bytes:
        while len(self._buffer) - self._cursor < size and (chunk := self._stream.read(_CHUNK)):
            self._dropped += self._cursor
            self._buffer, self._cursor = self._buffer[self._cursor :] + chunk, 0
        return self._buffer[self._cursor : self._cursor + size]

    def take(self, size: int) -> bytes:
        data = self.peek(size)
        if len(data) < size:
            raise GgufError(f"{self._label} is truncated: it ends inside its GGUF header.")
        self._cursor += size
        return data

    def skip(self, size: int) -> None:
        if self.position + size > MAX_HEADER_BYTES:
            raise self.damaged(f"more than {MAX_HEADER_BYTES // MIB} MiB of metadata")
        while size:
            size -= len(self.take(min(size, _CHUNK)))

    def number(self, code: str) -> Any:
        return struct.unpack(f"<{code}", self.take(struct.calcsize(f"<{code}")))[0]

    def count(self, limit: int, what: str, code: str = "Q") -> int:
        count: int = self.number(code)
        if count > limit:
            raise self.damaged(f"{count:,} {what}")
        return count

    def name(self) -> str:
        return self.take(self.count(MAX_NAME_BYTES, "bytes for a name")).decode(errors="replace")

    def value(self) -> Any:
        kind = self.number("I")
        if kind == _ARRAY:
            return self._array(self.number("I"), self.number("Q"))
        if kind != _STRING:
            return self.number(self._code(kind))
        length = self.number("Q")
        if length <= MAX_NAME_BYTES:
            return self.take(length).decode(errors="replace")
        self.skip(length)
        return _Skipped(length)

    def tensor(self) -> _TensorEntry:
        name = self.name()
        shape = [self.number("Q") for _index in range(self.count(4, "dimensions for a tensor", "I"))]
        kind, offset, elements = self.number("I"), self.number("Q"), math.prod(shape)
        if max(elements, offset) >= 2**48:
            raise self.damaged("a tensor larger than any disk")
        if kind not in BLOCKS:
            return _TensorEntry(name, offset, None)
        block_elements, block_bytes = BLOCKS[kind]
        return _TensorEntry(name, offset, elements // block_elements * block_bytes)

    def _code(self, kind: int) -> str:
        if kind not in _SCALARS:
            raise self.damaged(f"a value of type {kind}")
        return _SCALARS[kind]

    def _array(self, kind: int, length: int) -> list[Any] | _Skipped:
        if kind == _STRING:
            self._skip_strings(length)
            return _Skipped(length)
        code = self._code(kind)
        size = length * struct.calcsize(f"<{code}")
        if length > MAX_LAYERS:
            self.skip(size)
            return _Skipped(length)
        self._kept_numbers += length
        if self._kept_numbers > MAX_KEPT_NUMBERS:
            raise self.damaged(f"more than {MAX_KEPT_NUMBERS:,} per-layer values")
        return list(struct.unpack(f"<{length}{code}", self.take(size)))

    def _skip_strings(self, count: int) -> None:
        self._strings += count
        if self._strings > MAX_STRINGS:
            raise self.damaged(f"{self._strings:,} strings")
        while count:
            self.skip(self.number("Q"))
            count -= 1
            # A vocabulary has up to a million strings, so step over those that are in the buffer without any calls.
            buffer, cursor, end = self._buffer, self._cursor, len(self._buffer)
            while count and cursor + 8 <= end:
                following = cursor + 8 + _LENGTH.unpack_from(buffer, cursor)[0]
                if following > end:
                    break
                cursor, count = following, count - 1
            self._cursor = cursor


def has_mtp_layers(header: Header) -> bool:
    """Some files keep the key of the layers for multi-token prediction, and drop their tensors."""
    return "nextn.eh_proj.weight" in (header["block_tensors"] or {})
