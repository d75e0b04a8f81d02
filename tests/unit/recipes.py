"""The models of the profiles, as the resolver would find them.

The hyper-parameters are the published ones. The files were out of reach, so their sizes are the published figures,
some of them rounded, and the quantization of the embeddings is the one that is usual for the quant.
"""

from unit.states import resolution

Q4_K, Q6_K, Q8_0 = 144 / 256, 210 / 256, 34 / 32  # bytes for a weight


def _header(architecture, size, vocab_size, metadata, embeddings, output=None):
    """`embeddings` and `output` are quantizations. Without `output`, the output is tied."""
    table = vocab_size * metadata["embedding_length"]
    per_layer_tables = vocab_size * metadata["block_count"] * metadata.get("embedding_length_per_layer_input", 0)
    return {
        "architecture": architecture,
        "name": "",
        "metadata": metadata,
        "vocab_size": vocab_size,
        "has_chat_template": True,
        "split_count": 1,
        "tensor_bytes": size,
        "input_bytes": int((table + per_layer_tables) * embeddings),
        "output_bytes": int(table * (output or embeddings)),
        "tied_output": output is None,
        "block_tensors": {},
        "min_size": size,
    }


_LLAMA_7B = {
    "context_length": 4096,
    "block_count": 32,
    "embedding_length": 4096,
    "feed_forward_length": 11008,
    "attention.head_count": 32,
    "attention.head_count_kv": 32,
}
_QWEN_CODER_3B = {
    "context_length": 32768,
    "block_count": 36,
    "embedding_length": 2048,
    "feed_forward_length": 11008,
    "attention.head_count": 16,
    "attention.head_count_kv": 2,
}
_GEMMA4_E2B = {
    "context_length": 131072,
    "block_count": 35,
    "embedding_length": 1536,
    "embedding_length_per_layer_input": 256,
    "feed_forward_length": [6144] * 15 + [12288] * 20,
    "attention.head_count": 8,
    "attention.head_count_kv": 1,
    "attention.key_length": 512,
    "attention.value_length": 512,
    "attention.key_length_swa": 256,
    "attention.value_length_swa": 256,
    "attention.sliding_window": 512,
    "rope.dimension_count": 512,
    "rope.dimension_count_swa": 256,
    "attention.sliding_window_pattern": [True, True, True, True, False] * 7,
    "attention.shared_kv_layers": 20,
}
_QWEN36_35B = {
    "context_length": 262144,
    "block_count": 41,
    "nextn_predict_layers": 1,
    "full_attention_interval": 4,
    "embedding_length": 2048,
    "expert_count": 256,
    "expert_used_count": 8,
    "expert_feed_forward_length": 512,
    "expert_shared_feed_forward_length": 512,
    "attention.head_count": 16,
    "attention.head_count_kv": 2,
    "attention.key_length": 256,
    "attention.value_length": 256,
    "rope.dimension_count": 64,
    "rope.dimension_sections": [11, 11, 10, 0],
    "ssm.conv_kernel": 4,
    "ssm.state_size": 128,
    "ssm.group_count": 16,
    "ssm.time_step_rank": 32,
    "ssm.inner_size": 4096,
}
_LFM2_1_2B = {
    "context_length": 128000,
    "block_count": 16,
    "embedding_length": 2048,
    "feed_forward_length": 8192,
    "attention.head_count": 32,
    "attention.head_count_kv": [0, 0, 8, 0, 0, 8, 0, 0, 8, 0, 8, 0, 8, 0, 8, 0],
    "shortconv.l_cache": 3,
}

HEADERS = {
    "qwen-coder-3b": _header("qwen2", 2_105_000_000, 151936, _QWEN_CODER_3B, Q4_K, Q6_K),
    "deepseek-coder-6.7b": _header("llama", 4_083_000_000, 32256, {**_LLAMA_7B, "context_length": 16384}, Q4_K, Q6_K),
    "gemma4-e2b-128k": _header("gemma4", 2_523_000_000, 262144, _GEMMA4_E2B, Q4_K),
    "qwen3.6-35b-mtp": _header("qwen35moe", 22_900_000_000, 248320, _QWEN36_35B, Q8_0, Q8_0),
    "lfm2-vl-1.6b": _header("lfm2", 695_750_048, 65536, _LFM2_1_2B, Q6_K),
    "llama2-7b-chat": _header("llama", 4_081_000_000, 32000, _LLAMA_7B, Q4_K, Q6_K),
}
HEADERS["qwen3.6-35b-mtp"]["block_tensors"] = {"nextn.eh_proj.weight": "40:8704"}
# What llama_mmproj=auto finds in each repository.
PROJECTOR_SIZES = {"gemma4-e2b-128k": 986_000_000, "qwen3.6-35b-mtp": 900_000_000, "lfm2-vl-1.6b": 564_115_648}
RESOLUTIONS = {name: resolution(header, projector_size=PROJECTOR_SIZES.get(name)) for name, header in HEADERS.items()}
