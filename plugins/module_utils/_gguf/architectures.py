"""What each layer of a model remembers, after load_arch_hparams in llama.cpp's src/models."""

from __future__ import annotations

from typing import Any, NamedTuple

from .._base.errors import FleetError
from .header import MAX_LAYERS, Header

MAX_DIMENSION = 2**31

# fmt: off
_PLAIN = {
    "apertus", "arcee", "arctic", "baichuan", "bailingmoe", "bailingmoe2", "bitnet", "bloom", "chatglm", "codeshell",
    "command-r", "dbrx", "deci", "deepseek", "dots1", "ernie4_5", "ernie4_5-moe", "exaone", "falcon", "gemma", "glm4",
    "glm4moe", "gpt2", "gptneox", "granite", "granitemoe", "hunyuan-dense", "hunyuan-moe", "internlm2", "llama",
    "minicpm", "minimax-m2", "mistral3", "mpt", "nemotron", "olmo", "olmoe", "openelm", "orion", "phi2", "phi3",
    "phimoe", "qwen", "qwen2", "qwen2moe", "qwen2vl", "qwen3", "qwen3moe", "qwen3vl", "qwen3vlmoe", "seed_oss",
    "smollm3", "stablelm", "starcoder", "starcoder2", "xverse",
}
_ENCODERS = {
    "bert", "eurobert", "gemma-embedding", "jina-bert-v2", "jina-bert-v3", "modern-bert", "neo-bert", "nomic-bert",
    "nomic-bert-moe",
}
# fmt: on
_LATENT = {"deepseek2", "mistral4"}
# Every n-th layer attends to the whole context, unless the header has a pattern of its own.
_SLIDING_PERIODS = {"cohere2": 4, "gemma2": 2, "gemma3": 6, "gemma3n": 5, "gemma4": 1, "gpt-oss": 2, "olmo2": 4}
_RECURRENT_BY_INTERVAL = {"qwen35", "qwen35moe", "qwen3next"}
_RECURRENT_WITHOUT_HEADS = {"granitehybrid", "jamba", "lfm2", "lfm2moe", "mamba", "mamba2"}
_KNOWN = {*_PLAIN, *_ENCODERS, *_LATENT, *_SLIDING_PERIODS, *_RECURRENT_BY_INTERVAL, *_RECURRENT_WITHOUT_HEADS}

_GEMMA2_WINDOW = 4096
_GEMMA3N_CACHED_LAYERS = 20


class Layer(NamedTuple):
    heads: int = 0  # that are cached
    key_size: int = 0  # numbers for each head and token
    value_size: int = 0
    window: int = 0  # tokens that it looks back, or 0 for all
    state: int = 0  # numbers of recurrent state for each slot
    drafts: bool = False  # it runs only for multi-token prediction


class Metadata:
    """The header's numbers, each checked as it is read."""

    def __init__(self, header: Header) -> None:
        self._values = header["metadata"]
        self.architecture = header["architecture"]
        self.blocks = self.number("block_count", least=1, most=MAX_LAYERS)

    def number(self, key: str, default: int = 0, least: int = 0, most: int = MAX_DIMENSION) -> int:
        """The value, or the largest where each layer has its own."""
        value = self._values.get(key, default)
        return max(self._checked(key, value if isinstance(value, list) else [value], least, most))

    def per_layer(self, key: str, default: list[int]) -> list[int]:
        value = self._values.get(key, default)
        values = value if isinstance(value, list) else [value] * self.blocks
        return [*self._checked(key, values), *[0] * self.blocks][: self.blocks]

    def all_but_every(self, period_key: str, period: int, list_key: str) -> list[int]:
        """Marks the layers that the header lists, or else all but the last of each period."""
        if isinstance(self._values.get(list_key), list):
            return self.per_layer(list_key, [])
        period = self.number(period_key, period)
        return [not period or (index + 1) % period != 0 for index in range(self.blocks)]

    def _checked(self, key: str, values: list[Any], least: int = 0, most: int = MAX_DIMENSION) -> list[int]:
        if not values or not all(isinstance(value, int) and least <= value <= most for value in values):
            raise FleetError(
                f"The model's GGUF header has no usable {self.architecture}.{key}, so its memory cannot be planned. "
                "Set llama_model to another file."
            )
        return values


def is_known(header: Header) -> bool:
    return header["architecture"] in _KNOWN


def layers_of(header: Header) -> list[Layer]:
    model = Metadata(header)
    if model.architecture in _ENCODERS:
        return [Layer()] * model.blocks
    if not is_known(header):
        return [_cautious_layer(model)] * model.blocks
    trunk = model.blocks - model.number("nextn_predict_layers", most=model.blocks)
    cached, state = _cached_layers(model), _state(model)
    attention = _attention(model)
    layers = [
        Layer(state=state) if recurrent else layer if index < cached else Layer()
        for index, (layer, recurrent) in enumerate(zip(attention, _recurrent(model, attention)))
    ]
    return [*layers[:trunk], *(layer._replace(drafts=True) for layer in attention[trunk:])]


def _attention(model: Metadata) -> list[Layer]:
    """The layers as they would be if each had a KV cache."""
    most_heads = model.number("attention.head_count", least=0 if _state(model) else 1)
    heads = model.per_layer("attention.head_count", [0])
    head_size = model.number("embedding_length", least=1) // (heads[0] or most_heads or 1)
    full = model.number("attention.key_length", head_size), model.number("attention.value_length", head_size)
    if model.architecture in _LATENT and model.number("attention.key_length_mla"):
        full = full[0], 0  # the values are read out of the keys
    sliding = model.number("attention.key_length_swa", full[0]), model.number("attention.value_length_swa", full[1])
    return [
        Layer(kv_heads, *(sliding if window else full), window) if kv_heads else Layer()
        for kv_heads, window in zip(model.per_layer("attention.head_count_kv", heads), _windows(model))
    ]


def _windows(model: Metadata) -> list[int]:
    window = model.number("attention.sliding_window", _GEMMA2_WINDOW if model.architecture == "gemma2" else 0)
    if model.architecture == "lfm2":
        return [window] * model.blocks
    if model.architecture not in _SLIDING_PERIODS:  # some name a window that llama.cpp does not use
        return [0] * model.blocks
    pattern = "attention.sliding_window_pattern"
    marks = model.all_but_every(pattern, _SLIDING_PERIODS[model.architecture], pattern)
    return [window if slides else 0 for slides in marks]


def _recurrent(model: Metadata, attention: list[Layer]) -> list[int]:
    if model.architecture in _RECURRENT_BY_INTERVAL:
        return model.all_but_every("full_attention_interval", 4, "attention.recurrent_layers")
    return [model.architecture in _RECURRENT_WITHOUT_HEADS and not layer.heads for layer in attention]


def _cached_layers(model: Metadata) -> int:
    """The layers after these read the cache of an earlier one."""
    if model.architecture == "gemma4":
        return model.blocks - model.number("attention.shared_kv_layers", most=model.blocks - 1)
    return _GEMMA3N_CACHED_LAYERS if model.architecture == "gemma3n" else model.blocks


def _state(model: Metadata) -> int:
    inner, size = model.number("ssm.inner_size"), model.number("ssm.state_size")
    channels = inner + 2 * model.number("ssm.group_count") * size
    state_space = max(model.number("ssm.conv_kernel") - 1, 0) * channels + size * inner
    short_convolution = max(model.number("shortconv.l_cache") - 1, 0) * model.number("embedding_length")
    return state_space + short_convolution


def _cautious_layer(model: Metadata) -> Layer:
    """It saves nothing: the widest heads over the whole context, and a state if the header mentions one."""
    width, heads = model.number("embedding_length", least=1), model.number("attention.head_count") or 1
    kv_heads = model.number("attention.head_count_kv") or heads
    sizes = [model.number(f"attention.{part}_length{kind}") for part in ("key", "value") for kind in ("", "_swa")]
    size = max(sizes) or width // heads
    return Layer(kv_heads, size, size, state=_state(model))
