"""Models of any size that take no room on disk, because their weights are holes.

The real server loads them, allocates what it would for real ones, and answers in random lowercase letters.
"""

import math
import os
import string

import gguf
import numpy as np

from lab.tiny import CHAT_TEMPLATE, SPECIAL

SMALLEST_VOCABULARY = len(SPECIAL) + 257


def write_llama(path, size, context=4096):
    """A dense llama of about `size` bytes (8 MiB or more), whose f16 cache takes 32 KiB for a token."""
    layers, attention = 16, 512
    weights = size // (2 * layers)
    width = max(math.isqrt(weights // 12) // 64, 1) * 64
    metadata = {
        "context_length": context,
        "block_count": layers,
        "embedding_length": width,
        "feed_forward_length": max((weights // width - 4 * attention) // 3 // 32, 1) * 32,
        "attention.head_count": attention // 64,
        "attention.key_length": 64,
        "attention.value_length": 64,
    }
    return write(path, "llama", metadata)


def write(path, architecture, metadata, vocab_size=SMALLEST_VOCABULARY, quantised=False):
    """`metadata` holds the architecture's keys without their prefix. The architectures are those of _BLOCKS."""
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_layer_norm_rms_eps(1e-5)
    for key, value in metadata.items():
        (writer.add_array if isinstance(value, list) else writer.add_uint32)(f"{architecture}.{key}", value)
    add_vocabulary(writer, vocab_size)

    shapes = _shapes(architecture, metadata, vocab_size)
    size = 0
    for name, shape in shapes.items():
        kind = np.dtype(np.float16 if len(shape) > 1 and "conv" not in name else np.float32)
        length = math.prod(shape) * kind.itemsize
        packed = gguf.GGMLQuantizationType.Q4_0 if quantised and kind == np.float16 and "blk." in name else None
        length = math.prod(shape) // 32 * 18 if packed else length
        writer.add_tensor_info(name, shape[::-1], kind, length, raw_dtype=packed)
        size += aligned(length)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()

    start = aligned(path.stat().st_size)
    os.truncate(path, start + size)
    _favour_letters(path, start, metadata["embedding_length"])
    return path


def aligned(size):
    return size + -size % gguf.GGUF_DEFAULT_ALIGNMENT


def add_vocabulary(writer, size):
    words = ["\N{LOWER ONE EIGHTH BLOCK}", *(f"word{number}" for number in range(size - SMALLEST_VOCABULARY))]
    kinds = gguf.TokenType
    writer.add_tokenizer_model("llama")
    writer.add_token_list([*SPECIAL, *(f"<0x{byte:02X}>" for byte in range(256)), *words])
    writer.add_token_types([kinds.UNKNOWN, *[kinds.CONTROL] * 2, *[kinds.BYTE] * 256, *[kinds.NORMAL] * len(words)])
    writer.add_chat_template(CHAT_TEMPLATE)


def _favour_letters(path, start, width):
    """Random bytes are not UTF-8, which the server treats as an error. The first two tensors rule them out."""
    embeddings = np.zeros((SMALLEST_VOCABULARY, width), np.float16)
    embeddings[:, 0] = 1
    embeddings[[len(SPECIAL) + ord(letter) for letter in string.ascii_lowercase], 0] = 4
    with path.open("r+b") as file:
        file.seek(start)
        file.write(np.ones(width, np.float32).tobytes() + embeddings.tobytes())


class _Block:
    """The sizes in one layer."""

    def __init__(self, metadata, index):
        self.index = index
        self._metadata = metadata
        self.width, self.heads = self["embedding_length"], self["attention.head_count"]
        self.kv_heads = self.get("attention.head_count_kv", self.heads)
        suffix = "_swa" if "attention.key_length_swa" in metadata and self["attention.sliding_window_pattern"] else ""
        self.head = self.get(f"attention.key_length{suffix}", self.width // self.heads)

    def __getitem__(self, key):
        value = self._metadata[key]
        return value[self.index] if isinstance(value, list) else value

    def get(self, key, default=0):
        return self[key] if key in self._metadata else default


def _shapes(architecture, metadata, vocab_size):
    """Each tensor's shape, in ggml's order. The output is tied to the embeddings."""
    width, count = metadata["embedding_length"], metadata["block_count"]
    norm = "token_embd_norm" if architecture == "lfm2" else "output_norm"
    shapes = {norm: (width,), "token_embd": (width, vocab_size)}
    if extra := metadata.get("embedding_length_per_layer_input"):
        shapes["per_layer_token_embd"] = (extra * count, vocab_size)
        shapes |= {"per_layer_model_proj": (width, extra * count), "per_layer_proj_norm": (extra,)}
    if architecture == "gemma4":
        shapes["rope_freqs"] = (metadata["attention.key_length"] // 2,)
    for index in range(count):
        block = _Block(metadata, index)
        tensors = {"attn_norm": (width,), **_feed_forward(block), **_BLOCKS[architecture](block)}
        shapes |= {f"blk.{index}.{name}": shape for name, shape in tensors.items()}
    return {name if name.endswith((".bias", "ssm_a")) else f"{name}.weight": shape for name, shape in shapes.items()}


def _feed_forward(block):
    if experts := block.get("expert_count"):
        inner = block["expert_feed_forward_length"]
        up, down = (block.width, inner, experts), (inner, block.width, experts)
        return {"ffn_gate_inp": (block.width, experts), "ffn_gate_exps": up, "ffn_up_exps": up, "ffn_down_exps": down}
    up = (block.width, block["feed_forward_length"])
    return {"ffn_gate": up, "ffn_up": up, "ffn_down": up[::-1]}


def _attention(block):
    queries, cached = (block.width, block.heads * block.head), (block.width, block.kv_heads * block.head)
    return {"attn_q": queries, "attn_k": cached, "attn_v": cached, "attn_output": queries[::-1]}


def _norms(block, *names):
    return dict.fromkeys(names, (block.width,))


def _head_norms(block):
    return dict.fromkeys(("attn_q_norm", "attn_k_norm"), (block.head,))


def _llama(block):
    return _attention(block) | _norms(block, "ffn_norm")


def _gemma2(block):
    return _llama(block) | _norms(block, "post_attention_norm", "post_ffw_norm")


def _gemma3(block):
    return _gemma2(block) | _head_norms(block)


def _gemma4(block):
    extra = (block.width, block["embedding_length_per_layer_input"])
    return _gemma3(block) | _norms(block, "post_norm") | {"inp_gate": extra, "proj": extra[::-1]}


def _lfm2(block):
    if block.kv_heads:
        return _llama(block) | _head_norms(block)
    return _norms(block, "ffn_norm") | {
        "shortconv.conv": (block["shortconv.l_cache"], block.width),
        "shortconv.in_proj": (block.width, 3 * block.width),
        "shortconv.out_proj": (block.width, block.width),
    }


def _qwen35(block):
    tensors = _norms(block, "post_attention_norm")
    drafts = block.index >= block["block_count"] - block.get("nextn_predict_layers")
    if drafts:
        tensors |= _norms(block, "nextn.enorm", "nextn.hnorm") | {"nextn.eh_proj": (2 * block.width, block.width)}
    if drafts or (block.index + 1) % block["full_attention_interval"] == 0:
        gated_queries = {"attn_q": (block.width, 2 * block.heads * block.head)}
        return tensors | _attention(block) | _head_norms(block) | gated_queries
    inner, heads = block["ssm.inner_size"], block["ssm.time_step_rank"]
    channels = inner + 2 * block["ssm.group_count"] * block["ssm.state_size"]
    return tensors | {
        "attn_qkv": (block.width, channels),
        "attn_gate": (block.width, inner),
        "ssm_conv1d": (block["ssm.conv_kernel"], channels),
        "ssm_dt.bias": (heads,),
        "ssm_a": (heads,),
        "ssm_alpha": (block.width, heads),
        "ssm_beta": (block.width, heads),
        "ssm_norm": (block["ssm.state_size"],),
        "ssm_out": (inner, block.width),
    }


def _deepseek2(block):
    rank, rotary = block["attention.kv_lora_rank"], block["rope.dimension_count"]
    key, value = block["attention.key_length_mla"], block["attention.value_length_mla"]
    return _norms(block, "ffn_norm") | {
        "attn_q": (block.width, block.heads * key),
        "attn_kv_a_mqa": (block.width, rank + rotary),
        "attn_kv_a_norm": (rank,),
        "attn_k_b": (key - rotary, rank, block.heads),
        "attn_v_b": (rank, value, block.heads),
        "attn_output": (block.heads * value, block.width),
    }


_BLOCKS = {
    "llama": _llama,
    "gemma2": _gemma2,
    "gemma3": _gemma3,
    "gemma4": _gemma4,
    "lfm2": _lfm2,
    "qwen35": _qwen35,
    "deepseek2": _deepseek2,
}
