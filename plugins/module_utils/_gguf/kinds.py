"""What a model is for, by its header: completion, embedding or rerank."""

from __future__ import annotations

from .header import ENCODERS, Header

# The values of pooling_type, after llama_pooling_type in llama.h
MEAN, CLS, LAST, RANK = 1, 2, 3, 4


def kind_of_model(header: Header) -> str:
    metadata = header["metadata"]
    if "decision.type" in metadata:  # llama.cpp sets such a model up by itself
        return "completion"
    # The converter gives an encoder's reranker its classifier, but not the pooling that uses it.
    if metadata.get("pooling_type") == RANK or header.get("has_classifier"):
        return "rerank"
    return "embedding" if names_its_pooling(header) or header["architecture"] in ENCODERS else "completion"


def names_its_pooling(header: Header) -> bool:
    """Whether it says how the vectors of a text's tokens become one."""
    return header["metadata"].get("pooling_type") in (MEAN, CLS, LAST)
