import io
import json
import random
import struct
import tracemalloc

import gguf
import numpy as np
import pytest

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._gguf.header import BLOCKS, GgufError, read_gguf
from unit.module_utils.model_fakes import HTML, header, key, model, tensor, text

# ggml's Q8_1 holds two halves where some releases of the package count two floats. No file stores that type.
TYPES = [kind for kind in gguf.GGML_QUANT_SIZES if kind.name != "Q8_1"]


def read(data):
    return read_gguf(io.BytesIO(data), "it", len(data))


class Endless:
    """A start followed by zeros for ever."""

    def __init__(self, start):
        self.start = io.BytesIO(start)

    def read(self, size):
        return self.start.read(size) or bytes(size)


class Dribble(io.BytesIO):
    def read(self, size):
        return super().read(min(size, 7))


def write_random(path, rng):
    writer = gguf.GGUFWriter(path, "arch")
    writer.add_name("Näme")
    if rng.random() < 0.5:
        writer.add_custom_alignment(rng.choice([8, 64, 4096]))
    values = {"string": "é" * rng.randint(1, 9), "bool": rng.random() < 0.5, "float32": 0.25, "float64": rng.random()}
    for bits in (8, 16, 32, 64):
        values |= {f"uint{bits}": rng.getrandbits(bits), f"int{bits}": -rng.getrandbits(bits - 1)}
    values["array"] = [rng.choice([rng.randrange(9), 0]) for _ in range(rng.randint(1, 80))]
    metadata = dict(rng.sample(sorted(values.items()), rng.randint(0, len(values))))
    for kind, value in metadata.items():
        getattr(writer, f"add_{kind}")(f"arch.{kind}", value)
    tokens = ["ü" * rng.randint(1, 2000) for _ in range(rng.randint(1, 100))]
    writer.add_token_list(tokens)
    writer.add_token_scores([0.5] * 1100)
    if template := rng.random() < 0.5:
        writer.add_chat_template("{{ x }}" * rng.randint(1, 400))
    for number in range(rng.randint(1, 12)):
        kind = rng.choice(TYPES)
        shape = [rng.randint(1, 3) for _ in range(rng.randrange(4))]
        row = gguf.GGML_QUANT_SIZES[kind][1] * rng.randint(1, 3)
        writer.add_tensor(f"blk.{number}.weight", np.zeros([*shape, row], np.uint8), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return {"metadata": metadata, "vocab_size": len(tokens), "has_chat_template": template}


@pytest.mark.parametrize("seed", range(25))
def test_agrees_with_the_gguf_package(tmp_path, seed):
    path = tmp_path / "random.gguf"
    written = write_random(path, random.Random(seed))
    tensors = gguf.GGUFReader(path).tensors
    found = read(path.read_bytes())
    assert found.tensors == {entry.name: entry.n_bytes for entry in tensors}
    assert found.header == {
        **written,
        "architecture": "arch",
        "name": "Näme",
        "split_count": 1,
        "tensor_bytes": sum(entry.n_bytes for entry in tensors),
        "input_bytes": 0,
        "output_bytes": 0,
        "tied_output": True,
        "min_size": max(entry.data_offset + entry.n_bytes for entry in tensors),
        "block_tensors": {},
    }


def test_block_sizes_agree_with_the_gguf_package():
    known = [kind for kind in TYPES if kind <= max(BLOCKS)]
    assert [BLOCKS[kind] for kind in known] == [gguf.GGML_QUANT_SIZES[kind] for kind in known]


def test_short_reads_change_nothing():
    data = model(tokens=["a", "", "longer than one read"] * 50)
    assert read_gguf(Dribble(data), "it", len(data)) == read(data)


def test_every_truncation_is_refused():
    data = model(weights=64, tokens=["a", "bc"])
    for length in range(len(data)):
        with pytest.raises(GgufError, match="truncated" if length >= 4 else "not a GGUF"):
            read(data[:length])


def test_damage_gives_json_or_our_error():
    rng = random.Random(1)
    keys = [key("general.architecture", "a"), key("general.alignment", 32), key("a.n", 2**32 - 1), key("a.s", ["x"])]
    good = header(keys, [tensor("one", 8), tensor("two", 8, offset=32)]) + bytes(64)
    refused = 0
    for _ in range(3000):
        data = bytearray(good)
        for _ in range(rng.randint(1, 3)):
            data[rng.randrange(len(data))] = rng.choice([0, 6, 8, 9, 255, rng.randrange(256)])
        try:
            json.dumps(read(bytes(data)).header, allow_nan=False)
        except GgufError:
            refused += 1
    assert 0 < refused < 3000


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (HTML, "HTML page"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (struct.pack("<Q", 60) + b'{"__metadata__"', "safetensors"),
        (b"tjgg\3\0\0\0", "old GGML"),
        (b"PK\3\4", "does not start with"),
        (b"GGUF\1\0\0\0", "version 1"),
        (b"GGUF\0\0\0\3", "big-endian"),
    ],
)
def test_foreign_files_are_named(data, message):
    with pytest.raises(GgufError, match=message):
        read(data)


@pytest.mark.parametrize(
    "start",
    [
        b"GGUF" + struct.pack("<IQQ", 3, 2**60, 0),
        b"GGUF" + struct.pack("<IQQ", 3, 0, 2**60),
        header([struct.pack("<Q", 2**40)]),
        header([text("k") + struct.pack("<IQ", 8, 2**40)]),
        header([text("k") + struct.pack("<IIQ", 9, 8, 2**40)]),
        header([text("k") + struct.pack("<IIQ", 9, 4, 2**40)]),
        header([text("k") + struct.pack("<IIQ", 9, 9, 1)]),
        header([text(f"k{n}") + struct.pack("<IIQ", 9, 0, 1024) + bytes(1024) for n in range(100)]),
        header([key("general.alignment", 0)]),
        header(tensors=[tensor("t", 2**63)]),
        header(tensors=[text("t") + struct.pack("<I", 2**31)]),
    ],
    ids=range(11),
)
def test_absurd_claims_are_refused_in_little_memory(start):
    tracemalloc.start()
    try:
        with pytest.raises(GgufError, match="damaged"):
            read_gguf(Endless(start), "it")
        assert tracemalloc.get_traced_memory()[1] < 2**21
    finally:
        tracemalloc.stop()


def test_a_newer_tensor_type_is_sized_by_its_room():
    tensors = [tensor("new", 999, kind=200), tensor("old", 8, offset=96), tensor("last", 999, kind=200, offset=128)]
    assert read(header(tensors=tensors) + bytes(200)).tensors == {"new": 96, "old": 32, "last": 72}


def test_metadata_may_precede_the_architecture_and_stays_json():
    infinite = text("a.limit") + struct.pack("<If", 6, float("inf"))
    found = read(header([key("a.vocab_size", 7), infinite, key("b.n", 1), key("general.architecture", "a")])).header
    assert (found["metadata"], found["vocab_size"]) == ({"vocab_size": 7}, 7)


@pytest.mark.parametrize("tied", [True, False])
def test_tells_the_embeddings_and_the_output_apart(tmp_path, tied):
    rows = {"token_embd": 8, "per_layer_token_embd": 16, "blk.0.attn_q": 32, **({} if tied else {"output": 64})}
    writer = gguf.GGUFWriter(tmp_path / "model.gguf", "arch")
    for name, count in rows.items():
        writer.add_tensor(f"{name}.weight", np.zeros(count, np.int8))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    header = read((tmp_path / "model.gguf").read_bytes()).header
    assert (header["input_bytes"], header["output_bytes"], header["tied_output"]) == (24, 8 if tied else 64, tied)
