"""Which layers keep a recurrent state, and how large, after n_embd_r and n_embd_s in src/llama-hparams.cpp."""

from __future__ import annotations

from .metadata import Layer, Metadata


def _mamba(model: Metadata, _attention: list[Layer]) -> int:
    return _state_space(model, groups=0)


def _mamba2(model: Metadata, _attention: list[Layer]) -> int:
    """A gated delta net has the same shape."""
    return _state_space(model, model.number("ssm.group_count"))


def _state_space(model: Metadata, groups: int) -> int:
    inner, size = model.number("ssm.inner_size"), model.number("ssm.state_size")
    return _history(model, "ssm.conv_kernel") * (inner + 2 * groups * size) + size * inner


def _short_convolution(model: Metadata, _attention: list[Layer]) -> int:
    return _history(model, "shortconv.l_cache") * model.number("embedding_length")


def _rwkv(model: Metadata, _attention: list[Layer]) -> int:
    size = model.number("wkv.head_size")
    return (model.number("token_shift_count", 2) + size) * model.number("embedding_length") if size else 0


def _kimi_delta(model: Metadata, _attention: list[Layer]) -> int:
    """Queries, keys and values each pass through a convolution."""
    size = model.number("kda.head_dim")
    return _heads(model) * size * (3 * _history(model, "ssm.conv_kernel") + size)


def _lightning(model: Metadata, attention: list[Layer]) -> int:
    return _heads(model) * attention[0].key_size ** 2


def _inkling(model: Metadata, attention: list[Layer]) -> int:
    widest = max(layer.heads * layer.key_size for layer in attention)
    return _history(model, "shortconv.l_cache") * 2 * (widest + model.number("embedding_length"))


def _zaya(model: Metadata, attention: list[Layer]) -> int:
    """Two convolutions over queries and keys, and half of the last token's values."""
    first = attention[0]
    channels = (_heads(model) + first.heads) * first.key_size
    return 2 * _history(model, "ssm.conv_kernel") * channels + first.heads * first.value_size // 2


def _history(model: Metadata, kernel_key: str) -> int:
    return max(model.number(kernel_key) - 1, 0)


def _heads(model: Metadata) -> int:
    return model.per_layer("attention.head_count", [0])[0]


# fmt: off
_EVERY_LAYER = {
    "mamba": _mamba, "mamba2": _mamba2, "arwkv7": _rwkv, "rwkv6": _rwkv, "rwkv6qwen2": _rwkv, "rwkv7": _rwkv,
}
BESIDE_ATTENTION = {"falcon-h1": _mamba2, "inkling2": _inkling, "inkling2_loop": _inkling, "zaya1": _zaya}
_WITHOUT_KV_HEADS = {
    "jamba": _mamba,
    **dict.fromkeys(("granitehybrid", "metis16", "nemotron_h", "nemotron_h_moe", "plamo2"), _mamba2),
    **dict.fromkeys(("lfm2", "lfm2moe", "lfm3"), _short_convolution),
    **dict.fromkeys(("bailingmoe3", "glm5-next", "kimi-k3", "kimi-k31", "kimi-linear"), _kimi_delta),
}
_BY_INTERVAL = {
    "minimax-01": _lightning,
    **dict.fromkeys(("clover_moe", "qwen35", "qwen35moe", "qwen3next", "qwen4exp", "zonos3"), _mamba2),
}
# fmt: on
RECURRENT = {**_EVERY_LAYER, **BESIDE_ATTENTION, **_WITHOUT_KV_HEADS, **_BY_INTERVAL}


def with_states(model: Metadata, attention: list[Layer]) -> list[Layer]:
    """Gives the recurrent layers their state, in place of their KV cache or beside it."""
    if model.architecture not in RECURRENT:
        return attention
    state = RECURRENT[model.architecture](model, attention)
    if model.architecture in BESIDE_ATTENTION:
        return [layer._replace(state=state) for layer in attention]
    layers = [Layer(state=state) if mark else layer for layer, mark in zip(attention, _recurrent(model, attention))]
    if model.architecture in ("nemotron_h", "nemotron_h_moe"):  # a feed-forward network is a layer of its own
        return [Layer() if size else layer for layer, size in zip(layers, model.per_layer("feed_forward_length", [0]))]
    if model.architecture == "qwen4exp":  # the n-gram embeddings have a dilated convolution
        channels = model.number("hyper_connection.count") * model.number("embedding_length")
        history = _history(model, "ple.conv_kernel") * model.number("ple.ngram_size") * channels
        embeds = model.listed("ple.layers")
        return [Layer(state=state + history) if index in embeds else layer for index, layer in enumerate(layers)]
    return layers


def mentioned_state(model: Metadata) -> int:
    """For an unknown architecture: every kind of state that has keys of its own in the header."""
    return sum(size(model, []) for size in (_mamba2, _short_convolution, _rwkv, _kimi_delta))


def _recurrent(model: Metadata, attention: list[Layer]) -> list[int]:
    if model.architecture in _BY_INTERVAL:
        interval = 8 if model.architecture == "minimax-01" else 4
        return model.all_but_every("full_attention_interval", interval, "attention.recurrent_layers")
    return [model.architecture in _EVERY_LAYER or not layer.heads for layer in attention]
