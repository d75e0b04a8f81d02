"""The flags that an embedding model or a reranker needs, where the user has given none."""

from __future__ import annotations

from dataclasses import replace

from ...module_utils._gguf.header import Header
from ...module_utils._gguf.kinds import kind_of_model, names_its_pooling
from .._memory.placing_flags import flags_of
from .._settings.server_flags import Flags
from .._settings.typed import ServerSettings


def with_kind(model: ServerSettings, header: Header) -> ServerSettings:
    """They come first, where people write them, so that taking them out of llama_args restarts nothing."""
    added = _missing_flags(model, header)
    return replace(model, args={**added, **model.args}) if added else model


def _missing_flags(model: ServerSettings, header: Header) -> Flags:
    kind = kind_of_model(header)
    if kind == "completion" or "--embeddings" in model.args or "--rerank" in model.args:
        return {}
    if pooling := flags_of(model).get("--pooling"):
        return {"--rerank" if pooling == "rank" else "--embeddings": None}
    if kind == "rerank":
        return {"--rerank": None}
    return {"--embeddings": None} if names_its_pooling(header) else {"--embeddings": None, "--pooling": "mean"}


def pooling_warnings(model: ServerSettings) -> list[str]:
    if "--pooling" not in model.args or "--pooling" in model.own_flags:
        return []
    return [
        f"The file of {model.alias} does not say how to pool its embeddings, so it uses their mean, as most models do. "
        "Check the model's page, and add --pooling mean or --pooling cls to llama_args."
    ]
