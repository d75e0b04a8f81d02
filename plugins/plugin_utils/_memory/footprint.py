"""The memory that one server needs at its peak.

The figures for a CPU are tested against the real server's peak. Those for a GPU follow from llama.cpp's source, and
tests/gpu_memory.py compares them with a real card.

Weights count once. A CPU repacks some quantizations, such as Q4_0, and the mapped file then shows in the server's
resident size as well. Nothing reads those pages again, so the kernel takes them back when memory is short.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import NamedTuple

from ...module_utils._base.errors import FleetError
from ...module_utils._base.sizes import MIB
from ...module_utils._contracts.model import Resolution
from ...module_utils._contracts.spec import SHARED_CACHE
from ...module_utils._gguf.architectures import Metadata, layers_of
from ...module_utils._gguf.header import Header, has_mtp_layers
from ...module_utils._gguf.kv_cache import CACHE_TYPES, FLOAT, Cache, CacheOptions, cache_of
from .._settings.server_flags import Flags, kind_of
from .placing_flags import is_off, is_on

PROCESS = 48 * MIB  # code, threads and the graphs' descriptions
TOKENIZER_BYTES_PER_TOKEN = 512  # with the tables of merges, as measured for Gemma 4 and Llama 3
SAMPLER_BYTES_PER_TOKEN = 32  # for each slot
DRIVER_ON_GPU = 300 * MIB  # its context, the kernels and their scratch memory
DRIVER_ON_HOST = 100 * MIB
PROJECTOR_BUFFERS = 256 * MIB  # at most: they depend on the image, and a small encoder needs less than its own size
UNSIZED_PROJECTOR = 1024 * MIB  # for a server that does not tell a file's length

BATCH, UBATCH, NGRAM_DRAFT = 2048, 512, 48  # the server's defaults

_HALF = 2
_REWINDS_STATE = r"draft-(mtp|eagle3|dflash|dspark|lilicorr)"  # need_n_rs_seq in common/common.h
_MAX_FLAG_NUMBER = 2**31 - 1


@dataclass(frozen=True)
class Load:
    context: int  # of one slot, or of all if they share a cache
    parallel: int
    backend: str
    gpu_layers: int | str  # or "all"
    flash_attn: str
    flags: Flags
    cache_ram: int  # MiB
    checkpoints: int  # for each slot
    kept_on_cpu: tuple[int, ...] = ()  # bytes of each block
    draft: Header | None = None
    adapters: int = 0  # bytes
    whole_inputs: bool = False  # a batch is as long as the context, as the model cannot read a text in pieces

    @property
    def shares_cache(self) -> bool:
        return SHARED_CACHE in self.flags and self.flags[SHARED_CACHE] is None and self.parallel > 1

    @property
    def total_context(self) -> int:
        """--ctx-size, which the server divides among slots that do not share it."""
        return self.context if self.shares_cache else self.context * self.parallel

    @property
    def batch_flags(self) -> Flags:
        """What the user's own flags leave open of the batch's size."""
        if not self.whole_inputs or self.context <= UBATCH:
            return {}
        if "--ubatch-size" in self.flags:  # the server would cut it down to the batch
            is_cut = "--batch-size" not in self.flags and _number(self.flags, "--ubatch-size", UBATCH) > BATCH
            return {"--batch-size": self.flags["--ubatch-size"]} if is_cut else {}
        size = self.flags.get("--batch-size", str(self.context))
        return {"--batch-size": size, "--ubatch-size": size}


class Footprint(NamedTuple):
    weights: int
    context: int
    buffers: int  # compute buffers, the process itself and a GPU's driver
    projector: int
    prompt_cache: int
    checkpoints: int
    on_gpu: int  # the part of the total that lies in a discrete GPU's own memory
    on_each_gpu: int  # the part of that which every card needs, however small its share
    known: bool  # or else the context is a cautious guess

    @property
    def total(self) -> int:
        return self.weights + self.context + self.buffers + self.projector + self.prompt_cache + self.checkpoints


def layer_count(header: Header) -> int:
    """The number of GPU layers that means all of them. The output counts as one."""
    return Metadata(header).blocks + 1


def footprint(resolution: Resolution, load: Load) -> Footprint:
    flags, projector, on_gpu = load.flags, _projector(resolution, load.flags), load.backend != "cpu"
    models = [_model(resolution["header"], load)]
    if load.draft:
        models.append(_draft(load.draft, load))
    weights, context, buffers, _projectors, _prompt_cache, checkpoints, offloaded, on_each_gpu = (
        sum(column) for column in zip(*(model[:-1] for model in models))
    )
    expert_cache = _number(flags, "--moe-cache-mib", 0) * MIB
    if on_gpu:
        buffers += DRIVER_ON_GPU + DRIVER_ON_HOST + expert_cache
        offloaded += DRIVER_ON_GPU + expert_cache + load.adapters + projector * (not is_off(flags, "--mmproj-offload"))
    return Footprint(
        weights=weights + load.adapters,
        context=context,
        buffers=buffers + PROCESS,
        projector=projector,
        prompt_cache=load.cache_ram * MIB,
        checkpoints=checkpoints,
        on_gpu=offloaded,
        on_each_gpu=on_each_gpu + DRIVER_ON_GPU * on_gpu,
        known=all(model.known for model in models),
    )


def _model(header: Header, load: Load) -> Footprint:
    """What one model adds to a server."""
    options = _cache_options(load)
    cache = cache_of(header, options)
    weights, graphs, on_gpu, on_each_gpu = header["tensor_bytes"], _graphs(header, load, options), 0, 0
    buffers = _tables(header, load, options) + graphs
    if load.backend != "cpu":
        count = _offloaded(header, load)
        if count and header["tied_output"]:
            weights += _output_bytes(header, load.flags)  # the GPU gets a copy
        passing = max(load.kept_on_cpu, default=0)  # they go through the GPU while it reads a prompt
        buffers += _graph_inputs(header, options) * (1 + options.mtp) + passing
        on_each_gpu = graphs + passing
        # One layer more is counted, because those that stay behind pass through the GPU while it reads a prompt.
        layers = _layer_sizes(header, load, cache)
        on_gpu = on_each_gpu + (sum(layers[-count - 1 :]) if count else layers[-2])
    checkpoints = cache.checkpoint * load.checkpoints * load.parallel
    return Footprint(weights, cache.total, buffers, 0, 0, checkpoints, on_gpu, on_each_gpu, cache.known)


def _draft(header: Header, load: Load) -> Footprint:
    own_load = _draft_load(load)
    whole = _model(header, own_load)
    if not (_cache_options(load).mtp and has_mtp_layers(header)):
        return whole
    # Its header describes the whole model, of which it runs only the layers that draft.
    options = _cache_options(own_load)
    cache = cache_of(header, options._replace(mtp=True)).total - whole.context
    on_gpu = whole.on_gpu and max(whole.on_gpu - whole.context + cache, whole.on_each_gpu)
    return whole._replace(context=cache, checkpoints=0, on_gpu=on_gpu)


def _draft_load(load: Load) -> Load:
    """A draft model has a cache of its own for the same context."""
    shared = ("--batch-size", "--ubatch-size", "--swa-full", "--kv-offload", "--no-kv-offload", SHARED_CACHE)
    flags = {flag: value for flag, value in load.flags.items() if flag in shared}
    flags.update({flag: load.flags.get(f"{flag}-draft", "f16") for flag in ("--cache-type-k", "--cache-type-v")})
    layers = str(load.flags.get("--gpu-layers-draft"))
    return replace(load, flags=flags, gpu_layers=int(layers) if layers.isdecimal() else "all", kept_on_cpu=())


def layers_on_gpu(header: Header, load: Load) -> list[int]:
    """The bytes of each layer that a GPU gets. The output goes first, then the blocks from the last one down."""
    sizes = _layer_sizes(header, load, cache_of(header, _cache_options(load)))
    return sizes[len(sizes) - _offloaded(header, load) :]


def _offloaded(header: Header, load: Load) -> int:
    return layer_count(header) if load.gpu_layers == "all" else min(int(load.gpu_layers), layer_count(header))


def _layer_sizes(header: Header, load: Load, cache: Cache) -> list[int]:
    """What each block, and then the output, would take on a GPU."""
    own_output = 0 if header["tied_output"] else header["output_bytes"]
    block = max(header["tensor_bytes"] - header["input_bytes"] - own_output, 0) // len(cache.by_layer)
    caches = [0] * len(cache.by_layer) if is_off(load.flags, "--kv-offload") else cache.by_layer
    blocks = [block - kept + size for size, kept in zip_longest(caches, load.kept_on_cpu, fillvalue=0)]
    return [*blocks, _output_bytes(header, load.flags)]


def _output_bytes(header: Header, flags: Flags) -> int:
    return 0 if _is_encoder(header, flags) else header["output_bytes"]


def _is_encoder(header: Header, flags: Flags) -> bool:
    """It keeps no cache, and computes no logits."""
    return kind_of(flags) != "completion" and not any(layer.heads or layer.state for layer in layers_of(header))


def _projector(resolution: Resolution, flags: Flags) -> int:
    if "--no-mmproj" in flags:
        return 0
    size = sum(file["size"] or UNSIZED_PROJECTOR for file in resolution["files"] if file["role"] == "mmproj")
    return size + min(size, PROJECTOR_BUFFERS)


def _tables(header: Header, load: Load, options: CacheOptions) -> int:
    outputs = options.ubatch if _outputs_every_token(header, load.flags) else load.parallel * (1 + options.rollback)
    if "ngram" in str(load.flags.get("--spec-type")):  # a draft is checked in one batch, with logits for each token
        outputs += load.parallel * min(_number(load.flags, "--spec-ngram-simple-size-m", NGRAM_DRAFT), options.ubatch)
    per_token = TOKENIZER_BYTES_PER_TOKEN + SAMPLER_BYTES_PER_TOKEN * load.parallel + FLOAT * outputs
    return header["vocab_size"] * per_token


def _graphs(header: Header, load: Load, options: CacheOptions) -> int:
    """The compute buffers. The layers take turns in one, so the largest step sets its size."""
    model = Metadata(header)
    # Older builds reserve logits for a whole batch. On a CPU they take no memory unless they are written.
    all_logits = load.backend != "cpu" or _outputs_every_token(header, load.flags)
    logits = options.ubatch * header["vocab_size"] * FLOAT if all_logits and not _is_encoder(header, load.flags) else 0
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
        scores = options.ubatch * options.cells() * Metadata(header).number("attention.head_count") * FLOAT
        return scores if load.backend == "cpu" else 2 * scores  # CUDA multiplies converted copies of them
    if load.backend == "cpu" or (options.type_k, options.type_v) == ("f16", "f16"):
        return 0
    # A GPU's kernels work on an f16 copy of one layer's cache.
    sizes = [options.cells(each.window) * each.heads * (each.key_size + each.value_size) for each in layers_of(header)]
    return max(sizes) * options.streams * _HALF


def _graph_inputs(header: Header, options: CacheOptions) -> int:
    """The attention masks and the embedded tokens."""
    cells = sum(options.cells(window) for window in {layer.window for layer in layers_of(header)})
    mask = cells * (_HALF if options.flash_attn else FLOAT)
    return options.ubatch * (mask + 2 * Metadata(header).number("embedding_length") * FLOAT)


def _cache_options(load: Load) -> CacheOptions:
    flags = {**load.flags, **load.batch_flags}
    batch = _number(flags, "--batch-size", BATCH, least=1)
    speculation = str(flags.get("--spec-type"))
    return CacheOptions(
        context=load.context,
        parallel=load.parallel,
        type_k=_cache_type(flags, "--cache-type-k"),
        type_v=_cache_type(flags, "--cache-type-v"),
        ubatch=min(_number(flags, "--ubatch-size", UBATCH) or batch, batch, load.total_context),
        flash_attn=load.flash_attn != "off",
        swa_full=is_on(flags, "--swa-full"),
        mtp="draft-mtp" in speculation,
        rollback=_number(flags, "--spec-draft-n-max", 3) if re.search(_REWINDS_STATE, speculation) else 0,
        shared=load.shares_cache,
    )


def _outputs_every_token(header: Header, flags: Flags) -> bool:
    """A server for embeddings does, and computes the logits too, unless it pools them."""
    pools = flags["--pooling"] != "none" if "--pooling" in flags else header["metadata"].get("pooling_type")
    return kind_of(flags) == "embedding" and not pools and not _is_encoder(header, flags)


def needs_whole_inputs(header: Header, flags: Flags) -> bool:
    """Only a causal model that takes its result from the last token can read a text in pieces."""
    if kind_of(flags) == "completion":
        return False
    metadata = header["metadata"]
    pooling = "rank" if is_on(flags, "--rerank") else flags.get("--pooling", metadata.get("pooling_type"))
    causal = flags["--attention"] == "causal" if "--attention" in flags else metadata.get("attention.causal", True)
    return _is_encoder(header, flags) or not (causal and pooling in ("last", "rank", 3, 4))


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
