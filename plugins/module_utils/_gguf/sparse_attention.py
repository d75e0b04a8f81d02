"""The further caches of sparse attention, after src/llama-kv-cache-{dsa,msa,dsv4}.cpp and the hybrid-idx memory."""

from __future__ import annotations

from .metadata import Layer, Metadata

# fmt: off
INDEXED = {
    "deepseek32", "dots3note", "glm-dsa", "glm5-next", "hy_v4", "kimi-k31", "minimax-m3", "mistral-large4", "qwen4exp",
}
# fmt: on
COMPRESSED = {"deepseek4", "deepseek41"}
_ALWAYS_ROTATED = {"deepseek32", "deepseek4", "dots3note", "glm-dsa", "mistral-large4"}
_INDEXED_DRAFTS = {"glm5-next", "qwen4exp"}

_GLM_5_2_CONTEXT = 1048576
_GLM_5_2_INDEXERS = [1, 1, *[1, 0, 0, 0] * 19]
_DEEPSEEK4_INDEXED_RATIO = 4


def extras_of(model: Metadata, layers: list[Layer]) -> list[tuple[Layer, ...]]:
    """What each of these layers keeps beside its KV cache."""
    if model.architecture in COMPRESSED:
        return _compressed(model, layers)
    if model.architecture not in INDEXED:
        return [()] * model.blocks
    return [
        (_indexer(model, layer),) if owns and layer.heads and not layer.window else ()
        for layer, owns in zip(layers, _owners(model))
    ]


def draft_extras(model: Metadata, layer: Layer) -> tuple[Layer, ...]:
    return (_indexer(model, layer)._replace(drafts=True),) if model.architecture in _INDEXED_DRAFTS else ()


def _indexer(model: Metadata, layer: Layer) -> Layer:
    size = model.number("attention.indexer.key_length")
    values = layer.value_size  # nothing reads them, but the engine leaves them out only where the layer has none
    if model.architecture == "glm5-next":
        size *= 3  # the key, its gate and the pooled key
    elif model.architecture == "qwen4exp":
        size, values = size * (2 if model.number("attention.compress_ratios") else 1), 0
    return Layer(1, size, values, indexes=True, rotated=model.architecture in _ALWAYS_ROTATED)


def _owners(model: Metadata) -> list[int]:
    """The layers that have an indexer of their own. The others use the choice of an earlier one."""
    default = [1] * model.blocks
    if model.architecture in ("deepseek32", "qwen4exp"):
        return default
    if model.architecture == "hy_v4" and not model.number("attention.indexer.top_k"):
        return [0] * model.blocks
    if model.architecture == "glm-dsa" and model.number("context_length") >= _GLM_5_2_CONTEXT:
        default = _GLM_5_2_INDEXERS
    elif model.architecture == "minimax-m3":
        default = [index >= model.number("leading_dense_block_count") for index in range(model.blocks)]
    return model.per_layer("attention.indexer.types", default)


def _compressed(model: Metadata, layers: list[Layer]) -> list[tuple[Layer, ...]]:
    """What has left a layer's window is kept as one key for each group of tokens."""
    ratios = model.per_layer("attention.compress_ratios", [])
    if model.architecture == "deepseek4":
        return [_deepseek4(model, layer, ratio) if ratio else () for layer, ratio in zip(layers, ratios)]
    sources, index_size = set(model.listed("attention.kv_source_layers")), model.number("attention.indexer.key_length")
    return [
        (Layer(1, layer.key_size + index_size, stride=ratio, state=_unfinished(ratio, layer.key_size)),)
        if ratio and index in sources
        else ()
        for index, (layer, ratio) in enumerate(zip(layers, ratios))
    ]


def _deepseek4(model: Metadata, layer: Layer, ratio: int) -> tuple[Layer, ...]:
    if ratio != _DEEPSEEK4_INDEXED_RATIO:
        return (Layer(layer.heads, layer.key_size, stride=ratio, state=_unfinished(ratio, layer.key_size)),)
    # These groups overlap, so twice the tokens are waiting, with twice the numbers.
    keys, indexer = (
        each._replace(stride=ratio, state=_unfinished(2 * ratio, 2 * each.key_size))
        for each in (Layer(layer.heads, layer.key_size), _indexer(model, layer))
    )
    return keys, indexer


def _unfinished(tokens: int, size: int) -> int:
    """The group that is still being filled: a key and a score for each token."""
    return 2 * tokens * size
