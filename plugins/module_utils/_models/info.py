"""What the gguf_info module reports about a model."""

from __future__ import annotations

from pathlib import Path

from .._base.errors import FleetError
from .._gguf.architectures import MAX_DIMENSION, Metadata
from .._gguf.header import Header
from .._gguf.kv_cache import CacheOptions, cache_of
from .._transfer.headers import read_local, read_remote

MAX_PARALLEL = 256


def gguf_info(path: str, ctx_size: int | None, parallel: int, type_k: str, type_v: str) -> dict[str, object]:
    if ctx_size is not None and not 0 <= ctx_size <= MAX_DIMENSION:
        raise FleetError("ctx_size must be a number of tokens. Leave it out for the trained context.")
    if not 1 <= parallel <= MAX_PARALLEL:
        raise FleetError(f"parallel must be between 1 and {MAX_PARALLEL}.")
    header = _read(path)
    if header["architecture"] in ("", "clip"):
        raise FleetError("path names a projector or a later part of a model. Give the model, or its first part.")
    model = Metadata(header)
    context = ctx_size or model.number("context_length", least=1)
    cache = cache_of(header, CacheOptions(context, parallel, type_k, type_v))
    return {
        "architecture": header["architecture"],
        "name": header["name"],
        "block_count": model.blocks,
        "trained_context": model.number("context_length"),
        "vocab_size": header["vocab_size"],
        "has_chat_template": header["has_chat_template"],
        "split_count": header["split_count"],
        "tensor_bytes": header["tensor_bytes"],
        "metadata": header["metadata"],
        "ctx_size": context,
        "kv_cache_bytes": cache.total,
        "known_architecture": cache.known,
    }


def _read(path: str) -> Header:
    if "://" in path:
        return read_remote(path, token=None)[0].header
    return read_local(Path(path).expanduser())[0].header
