"""What each layer of a model remembers, after load_arch_hparams in llama.cpp's src/models, and create_memory."""

from __future__ import annotations

from .header import MAX_LAYERS, Header
from .metadata import MAX_DIMENSION, Layer, Metadata
from .sparse_attention import COMPRESSED, INDEXED, draft_extras, extras_of
from .states import BESIDE_ATTENTION, RECURRENT, mentioned_state, with_states

__all__ = ["MAX_DIMENSION", "Layer", "Metadata", "is_known", "is_plain", "layers_of"]

# fmt: off
_PLAIN = {
    "apertus", "arcee", "arctic", "baichuan", "bailingmoe", "bailingmoe2", "bitnet", "bloom", "chameleon", "chatglm",
    "codeshell", "cogvlm", "command-r", "dbrx", "deci", "deepseek", "deepseek2-ocr", "dots1", "ernie4_5",
    "ernie4_5-moe", "exaone", "falcon", "gemma", "glm4", "glm4moe", "gpt2", "gptneox", "granite", "granitemoe", "grok",
    "grovemoe", "hrm_text", "hunyuan-dense", "hunyuan-moe", "hunyuan_vl", "hy_v3", "internlm2", "jais", "jais2",
    "k2-horizon", "llama", "llama-embed", "maincoder", "minicpm", "minicpm3", "minimax-m2", "mistral3", "moshi", "mpt",
    "nemotron", "olmo", "olmoe", "openelm", "orion", "paddleocr", "pangu-embedded", "phi2", "phi3", "phimoe", "plamo",
    "plm", "pockettts", "qwen", "qwen2", "qwen2moe", "qwen2vl", "qwen3", "qwen3moe", "qwen3tts", "qwen3vl",
    "qwen3vlmoe", "refact", "seed_oss", "sensenova_u1", "smollm3", "stablelm", "starcoder", "starcoder2", "t5",
    "t5encoder", "talkie", "vllm-decision2", "xverse",
}
# Encoders and diffusion models read their whole input at once.
_CACHELESS = {
    "bert", "clef", "dream", "eurobert", "gemma-embedding", "gemma-embedding2", "jina-bert-v2", "jina-bert-v3",
    "kokoro", "llada", "llada-moe", "modern-bert", "neo-bert", "nomic-bert", "nomic-bert-moe", "rnd1", "tiny-voca",
    "wavtokenizer-dec",
}
_LATENT = {
    "bailingmoe3", "deepseek2", "deepseek32", "dots3note", "glm-dsa", "glm5-next", "hy_v4", "kimi-k3", "kimi-k31",
    "kimi-linear", "mistral-large4", "mistral4", "xing4_0",
}
# Every n-th layer attends to the whole context, unless the header has a pattern of its own. With 1, it must have one.
_SLIDING_PERIODS = {
    "afmoe": 4, "cohere2": 4, "cohere2moe": 4, "exaone-moe": 4, "exaone4": 4, "gemma2": 2, "gemma3": 6, "gemma3n": 5,
    "gpt-oss": 2, "laguna": 4, "limite": 4, "llama4": 4, "mellum": 4, "muse-glimmer": 4, "olmo2": 4, "plamo3": 8,
    "ricursive": 5, "smallthinker": 4,
    **dict.fromkeys((
        "beam", "domynedge", "dots3note", "flint", "gemma4", "granite_swa", "inkling2", "inkling2_loop", "kolibri1",
        "lfm3", "maion-coder", "maple", "mimo2", "muse-spark", "spark2_5", "step35",
    ), 1),
}
# The main context has a cache for their draft layers too, which it never uses.
_CACHED_DRAFTS = {
    "bailingmoe3", "granitehybrid", "hy_v4", "jamba", "kimi-k3", "kimi-linear", "lfm2", "lfm2moe", "lfm3", "metis16",
    "minimax-m3", "moshi", "nemotron_h", "nemotron_h_moe", "plamo2", *BESIDE_ATTENTION, *COMPRESSED,
}
# fmt: on
_PERIOD_STARTS_FULL = {"cohere2moe", "laguna", "smallthinker"}
_DEFAULT_WINDOWS = {"exaone4": 4096, "gemma2": 4096, "llama4": 8192}
_FIXED_WINDOWS = {"llama4": 8192, "smallthinker": 4096}  # the header can only turn these off
_KNOWN = {
    *_PLAIN, *_CACHELESS, *_LATENT, *_SLIDING_PERIODS, *RECURRENT, *INDEXED, *COMPRESSED, "graniteswitch", "nanbeige",
}  # fmt: skip

_EXAONE4_SLIDING_BLOCKS = 64
_GEMMA3N_CACHED_LAYERS = 20


def is_plain(architecture: str) -> bool:
    """Whether every layer attends to the whole context."""
    return architecture in _PLAIN


def is_known(header: Header) -> bool:
    return header["architecture"] in _KNOWN


def layers_of(header: Header) -> list[Layer]:
    """One for each block."""
    model = Metadata(header)
    if _is_cacheless(model):
        return [Layer()] * model.blocks
    if not is_known(header):
        return [_cautious_layer(model)] * model.blocks
    attention, trunk = _attention(model), model.trunk
    mixed = with_states(model, attention)
    layers = [
        (layer if cached else Layer())._replace(passes=passes, extras=extras)
        for layer, cached, passes, extras in zip(mixed, _cached(model), _passes(model), extras_of(model, mixed))
    ]
    if model.architecture == "graniteswitch":  # the router of its adapters attends with one head, after the last block
        layers[-1] = layers[-1]._replace(extras=(attention[-1]._replace(heads=1),))
    return [*layers[:trunk], *(_draft(model, *pair) for pair in zip(attention[trunk:], mixed[trunk:]))]


def _is_cacheless(model: Metadata) -> bool:
    if model.architecture == "lfm2":
        return model.number("decision.block_count") > 0
    if model.architecture == "lfm3":
        return not model.number("attention.causal", 1)
    return model.architecture in _CACHELESS


def _attention(model: Metadata) -> list[Layer]:
    """The layers as they would be if each had a KV cache."""
    # A pruned model, such as deci, has layers without attention.
    may_lack_heads = model.architecture in RECURRENT or any(model.listed("attention.head_count"))
    most_heads = model.number("attention.head_count", least=0 if may_lack_heads else 1)
    heads = model.per_layer("attention.head_count", [0])
    head_size = model.number("embedding_length", least=1) // (heads[0] or most_heads or 1)
    full = model.number("attention.key_length", head_size), model.number("attention.value_length", head_size)
    sliding = model.number("attention.key_length_swa", full[0]), model.number("attention.value_length_swa", full[1])
    if model.architecture in COMPRESSED or (model.architecture in _LATENT and model.number("attention.key_length_mla")):
        full, sliding = (full[0], 0), (sliding[0], 0)  # the values are read out of the keys
    return [
        Layer(kv_heads, *(sliding if window else full), window)
        for kv_heads, window in zip(model.per_layer("attention.head_count_kv", heads), _windows(model))
    ]


def _windows(model: Metadata) -> list[int]:
    name = model.architecture
    window = model.number("attention.sliding_window", _DEFAULT_WINDOWS.get(name, 0))
    if name == "lfm2" or name in COMPRESSED:
        return [window] * model.blocks
    if name not in _SLIDING_PERIODS or (name == "exaone4" and model.trunk != _EXAONE4_SLIDING_BLOCKS):
        return [0] * model.blocks  # some name a window that llama.cpp does not use
    pattern = "attention.sliding_window_pattern"
    marks = model.all_but_every(pattern, _SLIDING_PERIODS[name], pattern, first=name in _PERIOD_STARTS_FULL)
    return [_FIXED_WINDOWS.get(name, window) if slides and window else 0 for slides in marks]


def _cached(model: Metadata) -> list[bool]:
    """The other layers read the cache of an earlier one."""
    indices = list(range(model.blocks))
    if model.architecture == "mistral-large4":
        return [source == index for index, source in enumerate(model.per_layer("attention.kv_source_map", indices))]
    count = _GEMMA3N_CACHED_LAYERS if model.architecture == "gemma3n" else model.blocks
    if model.architecture == "gemma4":
        count -= model.number("attention.shared_kv_layers", most=model.blocks - 1)
    return [index < count for index in indices]


def _passes(model: Metadata) -> list[int]:
    """Other looped models count each pass as a block."""
    if model.architecture == "nanbeige":
        return [model.number("num_loops", 1, least=1, most=MAX_LAYERS)] * model.blocks
    if model.architecture == "inkling2_loop":
        core = range(model.number("loop.start"), model.number("loop.end"))
        count = model.number("loop.count", least=1, most=MAX_LAYERS)
        return [count if index in core else 1 for index in range(model.blocks)]
    return [1] * model.blocks


def _draft(model: Metadata, attention: Layer, in_trunk: Layer) -> Layer:
    """A layer for multi-token prediction always attends."""
    unused = (in_trunk._replace(state=0),) if model.architecture in _CACHED_DRAFTS else ()
    if model.architecture in COMPRESSED:  # the draft context is an ordinary one, with values
        attention = attention._replace(value_size=model.number("attention.value_length", attention.key_size))
    return attention._replace(drafts=True, extras=(*draft_extras(model, attention), *unused))


def _cautious_layer(model: Metadata) -> Layer:
    """It saves nothing: the widest heads over the whole context, and a state or indexer if the header mentions one."""
    width, heads = model.number("embedding_length", least=1), model.number("attention.head_count") or 1
    kv_heads = model.number("attention.head_count_kv") or heads
    sizes = [model.number(f"attention.{part}_length{kind}") for part in ("key", "value") for kind in ("", "_swa")]
    size, index_size = max(sizes) or width // heads, model.number("attention.indexer.key_length")
    extras = (Layer(1, index_size, size, indexes=True),) if index_size else ()
    return Layer(kv_heads, size, size, state=mentioned_state(model), extras=extras)
