"""The memory that one server needs at its peak.

The figures for a CPU are tested against the real server's peak. Those for a GPU follow from llama.cpp's source and
from the buffers that it reserves for its graphs, and have not been measured on one.

Weights count once. A CPU repacks some quantizations, such as Q4_0, and the mapped file then shows in the server's
resident size as well. Nothing reads those pages again, so the kernel takes them back when memory is short.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from ...module_utils._base.errors import FleetError
from ...module_utils._base.sizes import MIB
from ...module_utils._contracts.model import Resolution
from ...module_utils._gguf.architectures import Metadata, layers_of
from ...module_utils._gguf.header import Header
from ...module_utils._gguf.kv_cache import CACHE_TYPES, FLOAT, CacheOptions, cache_of
from .._settings import values
from .._settings.server_flags import Flags

PROCESS = 48 * MIB  # code, threads and the graphs' descriptions
TOKENIZER_BYTES_PER_TOKEN = 512  # with the tables of merges, as measured for Gemma 4 and Llama 3
SAMPLER_BYTES_PER_TOKEN = 32  # for each slot
DRIVER_ON_GPU = 300 * MIB  # its context, the kernels and their scratch memory
DRIVER_ON_HOST = 100 * MIB
PROJECTOR_BUFFERS = 256 * MIB  # at most: they depend on the image, and a small encoder needs less than its own size
UNSIZED_PROJECTOR = 1024 * MIB  # for a server that does not tell a file's length

_HALF = 2
_MAX_FLAG_NUMBER = 2**31 - 1


@dataclass(frozen=True)
class Load:
    context: int  # of one slot
    parallel: int
    backend: str
    gpu_layers: int | str  # or "all"
    flash_attn: str
    flags: Flags
    cache_ram: int  # MiB
    checkpoints: int  # for each slot


class Footprint(NamedTuple):
    weights: int
    context: int
    buffers: int  # compute buffers, the process itself and a GPU's driver
    projector: int
    prompt_cache: int
    checkpoints: int
    on_gpu: int  # the part of the total that lies in a discrete GPU's own memory
    known: bool  # or else the context is a cautious guess

    @property
    def total(self) -> int:
        return self.weights + self.context + self.buffers + self.projector + self.prompt_cache + self.checkpoints


def layer_count(header: Header) -> int:
    """The number of GPU layers that means all of them. The output counts as one."""
    return Metadata(header).blocks + 1


def footprint(resolution: Resolution, load: Load) -> Footprint:
    header = resolution["header"]
    options = _cache_options(load)
    cache = cache_of(header, options)
    weights, projector = header["tensor_bytes"], _projector(resolution)
    buffers, on_gpu = _process(header, load, options), 0
    if load.backend == "cpu":
        buffers += _graphs(header, load, options)
    else:
        layers = layer_count(header) if load.gpu_layers == "all" else int(load.gpu_layers)
        if layers and header["tied_output"]:
            weights += header["output_bytes"]  # the GPU gets a copy
        gpu_buffers = DRIVER_ON_GPU + _graphs(header, load, options)
        buffers += gpu_buffers + DRIVER_ON_HOST + _graph_inputs(header, options) * (1 + options.mtp)
        on_gpu = gpu_buffers + projector + _offloaded(header, cache.by_layer, layers)
    checkpoints = cache.checkpoint * load.checkpoints * load.parallel
    return Footprint(weights, cache.total, buffers, projector, load.cache_ram * MIB, checkpoints, on_gpu, cache.known)


def _offloaded(header: Header, caches: list[int], layers: int) -> int:
    """The output goes first, then the blocks from the last one down.

    One block more is counted, because those that stay behind pass through the GPU while it reads a prompt.
    """
    output = header["output_bytes"]
    all_blocks = max(header["tensor_bytes"] - header["input_bytes"] - (0 if header["tied_output"] else output), 0)
    blocks = min(max(layers, 1), len(caches))
    return (output if layers else 0) + all_blocks * blocks // len(caches) + sum(caches[-blocks:])


def _projector(resolution: Resolution) -> int:
    size = sum(file["size"] or UNSIZED_PROJECTOR for file in resolution["files"] if file["role"] == "mmproj")
    return size + min(size, PROJECTOR_BUFFERS)


def _process(header: Header, load: Load, options: CacheOptions) -> int:
    outputs = options.ubatch if _outputs_every_token(header, load.flags) else load.parallel * (1 + options.rollback)
    per_token = TOKENIZER_BYTES_PER_TOKEN + SAMPLER_BYTES_PER_TOKEN * load.parallel + FLOAT * outputs
    return PROCESS + header["vocab_size"] * per_token


def _graphs(header: Header, load: Load, options: CacheOptions) -> int:
    """The compute buffers. The layers take turns in one, so the largest step sets its size."""
    model = Metadata(header)
    # Older builds reserve logits for a whole batch. On a CPU they take no memory unless they are written.
    all_logits = load.backend != "cpu" or _outputs_every_token(header, load.flags)
    logits = options.ubatch * header["vocab_size"] * FLOAT if all_logits else 0
    step = options.ubatch * _activations(model) * FLOAT + _attention_scratch(header, load, options)
    return (max(step, logits) + _graph_inputs(header, options)) * (1 + options.mtp)


def _activations(model: Metadata) -> int:
    """Numbers for each token that are alive at once."""
    width, experts = model.number("embedding_length"), model.number("expert_used_count")
    dense = model.number("feed_forward_length")
    expert = model.number("expert_feed_forward_length") or dense
    feed_forward = max(3 * dense, experts * (2 * expert + max(expert, width)))
    queries = model.number("attention.head_count") * model.number("attention.key_length")
    mixing = max(4 * queries, 7 * model.number("ssm.inner_size"))
    per_layer_inputs = 3 * model.blocks * model.number("embedding_length_per_layer_input")
    return max(feed_forward, mixing) + per_layer_inputs + 6 * width


def _attention_scratch(header: Header, load: Load, options: CacheOptions) -> int:
    if not options.flash_attn:  # every head's score for every pair of tokens
        return options.ubatch * options.cells() * Metadata(header).number("attention.head_count") * FLOAT
    if load.backend == "cpu" or (options.type_k, options.type_v) == ("f16", "f16"):
        return 0
    # A GPU's kernels work on an f16 copy of one layer's cache.
    sizes = [options.cells(each.window) * each.heads * (each.key_size + each.value_size) for each in layers_of(header)]
    return max(sizes) * options.parallel * _HALF


def _graph_inputs(header: Header, options: CacheOptions) -> int:
    """The attention masks and the embedded tokens."""
    cells = sum(options.cells(window) for window in {layer.window for layer in layers_of(header)})
    mask = cells * (_HALF if options.flash_attn else FLOAT)
    return options.ubatch * (mask + 2 * Metadata(header).number("embedding_length") * FLOAT)


def _cache_options(load: Load) -> CacheOptions:
    flags = load.flags
    batch = _number(flags, "--batch-size", 2048, least=1)
    mtp = "draft-mtp" in str(flags.get("--spec-type"))
    return CacheOptions(
        context=load.context,
        parallel=load.parallel,
        type_k=_cache_type(flags, "--cache-type-k"),
        type_v=_cache_type(flags, "--cache-type-v"),
        ubatch=min(_number(flags, "--ubatch-size", 512) or batch, batch, load.context * load.parallel),
        flash_attn=load.flash_attn != "off",
        swa_full=_is_on(flags, "--swa-full"),
        mtp=mtp,
        rollback=_number(flags, "--spec-draft-n-max", 3) if mtp else 0,
    )


def _outputs_every_token(header: Header, flags: Flags) -> bool:
    """A server for embeddings does, and computes the logits too, unless it pools them."""
    pools = flags["--pooling"] != "none" if "--pooling" in flags else header["metadata"].get("pooling_type")
    return _is_on(flags, "--embeddings") and not pools


def _is_on(flags: Flags, flag: str) -> bool:
    return flag in flags and (flags[flag] is None or not values.is_false(flags[flag]))


def _number(flags: Flags, flag: str, default: int, least: int = 0) -> int:
    text = str(flags.get(flag, default)).strip()
    if not (text.isdecimal() and len(text) <= 10 and least <= int(text) <= _MAX_FLAG_NUMBER):
        raise FleetError(f"llama_args must give {flag} a whole number of {least} or more, such as {default}.")
    return int(text)


def _cache_type(flags: Flags, flag: str) -> str:
    name = str(flags.get(flag, "f16"))
    if name not in CACHE_TYPES:
        raise FleetError(f"llama_args must give {flag} one of: {', '.join(CACHE_TYPES)}.")
    return name
