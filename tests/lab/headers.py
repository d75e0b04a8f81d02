"""Headers that the engine accepts, for each of its architectures.

Each has the keys of all families, so a rule that reads a key which the engine ignores gives a wrong size.
"""

import numpy as np

BLOCKS = 12

# fmt: off
_COMMON = {
    "context_length": 131072, "vocab_size": 320, "embedding_length": 256, "feed_forward_length": 64,
    "attention.head_count": 4, "attention.head_count_kv": 2, "attention.sliding_window": 1024,
    "ssm.conv_kernel": 4, "ssm.inner_size": 512, "ssm.state_size": 128, "ssm.time_step_rank": 4, "ssm.group_count": 2,
    "kda.head_dim": 128, "wkv.head_size": 64, "shortconv.l_cache": 3,
    "attention.indexer.key_length": 128, "attention.indexer.head_count": 2, "attention.indexer.top_k": 64,
    "leading_dense_block_count": 2, "hyper_connection.count": 4,
}
# The engine needs these, and no cache depends on them.
_REQUIRED = {
    **dict.fromkeys((
        "attention.layer_norm_epsilon", "attention.layer_norm_rms_epsilon", "hyper_connection.epsilon",
        "post_norm_epsilon", "ssm.norm_epsilon", "xielu.eps",
    ), 1e-5),
    **dict.fromkeys((
        "activation.situ_beta", "activation.situ_linear_beta", "attention.clamp_kqv", "attention.log_scale_alpha",
        "attention.qk_clip", "attention.relative_clip", "attention.scale", "expert_group_scale", "expert_weights_scale",
        "final_logit_softcapping", "hyper_connection.magnitude", "logit_scale", "metis.continuation_logit_limit",
        "residual_scale", "swiglu_clamp_exp", "xielu.alpha_n", "xielu.alpha_p", "xielu.beta",
    ), 1.0),
    **dict.fromkeys(("attention.compress_rope_freq_base", "rope.freq_base_spatial", "rope.freq_base_swa"), 1e4),
    **dict.fromkeys((
        "attention.decay_lora_rank", "attention.gate_lora_rank", "attention.iclr_lora_rank",
        "attention.output_lora_rank", "attention.pass_lora_rank", "attention.q_lora_rank",
        "attention.relative_buckets_count", "attention.relative_extent", "attention.value_residual_mix_lora_rank",
        "expert_feed_forward_length", "expert_shared_feed_forward_length", "hyper_connection.low_rank",
        "loop.gate_rank", "metis.memory_length", "metis.route_length", "moe_latent_size", "router_hidden_size",
        "time_decay_extra_dim", "time_mix_extra_dim",
    ), 64),
    **dict.fromkeys((
        "attention.indexer.block_size", "attention.indexer.kpool", "attention.indexer.local_blocks",
        "attention.log_scale_floor", "attention.output_group_count", "attention.relative_length", "attn_res.block_size",
        "expert_gating_func", "experts_per_group", "hyper_connection.sinkhorn_iterations", "interleave_moe_layer_step",
    ), 2),
    "expert_shared_count": 1, "expert_weights_norm": True, "hash_layer_count": 0, "kda.gate_lower_bound": -5.0,
    "rope.dimension_sections": [8, 8, 8, 8], "tokenizer.ggml.token_type_count": 2, "use_parallel_residual": True,
    "vocab_size_unpadded": 320,
}
_EXPERTS = {"expert_count": 4, "expert_used_count": 2}
_LATENT = {
    "attention.head_count_kv": 1, "attention.key_length": 576, "attention.value_length": 512,
    "attention.kv_lora_rank": 512, "attention.key_length_mla": 192, "attention.value_length_mla": 128,
    "rope.dimension_count": 64,
}
_UNABSORBED = {
    "attention.head_count_kv": 4, "attention.key_length": 192, "attention.value_length": 128,
    "attention.kv_lora_rank": 64, "rope.dimension_count": 64,
}
_COMPRESSED = {
    "attention.head_count_kv": 1, "attention.key_length": 512, "attention.value_length": 512,
    "attention.sliding_window": 128, "rope.dimension_count": 64, "expert_gating_func": 4,
}
_NARROW_WINDOWS = {
    "attention.key_length": 128, "attention.value_length": 128, "attention.key_length_swa": 64,
    "attention.value_length_swa": 64, "rope.dimension_count_swa": 64,
}
_NGRAMS = {
    "ple.layers": [0], "ple.ngram_size": 3, "ple.heads_per_ngram": 1, "ple.conv_kernel": 4, "ple.eos_token_id": 0,
    "embedding_length_per_layer_input": 128, "ple.layer_multipliers": list(np.uint64([3, 5, 7])),
    "ple.head_offsets": list(np.uint64([0, 31])), "ple.head_vocab_sizes": list(np.uint64([31, 37])),
}
# fmt: on

_WITH_EXPERTS = """
    afmoe arctic bailingmoe bailingmoe2 bailingmoe3 beam clover_moe cohere2moe dbrx deepseek deepseek2 deepseek2-ocr
    deepseek32 deepseek4 deepseek41 dots1 dots3note ernie4_5-moe exaone-moe flint glm-dsa glm4moe glm5-next gpt-oss
    granitemoe grok grovemoe hunyuan-moe hy_v3 hy_v4 inkling2 inkling2_loop kimi-k3 kimi-k31 kimi-linear kolibri1 laguna
    lfm2moe llada-moe llama4 maion-coder maple mellum metis16 mimo2 minimax-01 minimax-m2 minimax-m3 mistral-large4
    mistral4 muse-spark nemotron_h_moe nomic-bert-moe olmoe phimoe qwen2moe qwen35moe qwen3moe qwen3next qwen3vlmoe
    qwen4exp rnd1 smallthinker step35 xing4_0 zaya1
"""
_WITH_LATENTS = """
    bailingmoe3 deepseek2 deepseek32 dots3note glm-dsa glm5-next hy_v4 kimi-k3 kimi-k31 kimi-linear mistral-large4
    mistral4 xing4_0
"""
_WITH_A_PATTERN = """
    beam domynedge dots3note flint gemma4 granite_swa inkling2 inkling2_loop kolibri1 lfm3 maion-coder maple mimo2
    muse-spark spark2_5 step35
"""
_WITH_SOME_KV_HEADS = """
    bailingmoe3 glm5-next granitehybrid jamba kimi-k3 kimi-k31 kimi-linear lfm2 lfm2moe lfm3 metis16 nemotron_h
    nemotron_h_moe plamo2
"""
_WITHOUT_GROUPED_HEADS = "deepseek2-ocr dots1 jina-bert-v2 olmoe t5 t5encoder"
# The first line's draft layers cannot be made from metadata alone. The others have no code for any.
_WITHOUT_DRAFTS = """
    bailingmoe2 dots3note exaone-moe exaone4 glm4 nemotron_h
    gemma4 graniteswitch hy_v4 inkling2 inkling2_loop lfm2 mistral-large4 nanbeige
"""
_BLOCKS = {"exaone4": 64, "gemma3n": 25, "gemma4": 15}


def header(architecture, listed=False, drafts=0, period=0):
    """With `listed`, it spells out layer by layer what the engine would otherwise take from its defaults."""
    drafts = 0 if architecture in _WITHOUT_DRAFTS.split() else drafts
    blocks = _BLOCKS.get(architecture, BLOCKS) + drafts

    def cycle(*values, count=blocks):
        return [values[index % len(values)] for index in range(count)]

    def is_in(names):
        return architecture in names.split()

    keys = {**_COMMON, **_REQUIRED, "block_count": blocks}
    if drafts:
        keys["nextn_predict_layers"] = drafts
    if is_in(_WITH_EXPERTS):
        keys |= _EXPERTS
    if is_in(_WITH_LATENTS):
        keys |= _LATENT
    if is_in(_WITHOUT_GROUPED_HEADS):
        del keys["attention.head_count_kv"]
    if is_in(_WITH_SOME_KV_HEADS):
        heads = keys["attention.head_count_kv"]
        keys["attention.head_count_kv"] = cycle(0, 0, heads, count=blocks - drafts) + [heads] * drafts
    if period:
        keys |= {"attention.sliding_window_pattern": period, "full_attention_interval": period}
    slides = cycle(False, True, False, True, False)
    if listed or is_in(_WITH_A_PATTERN):
        keys |= {"attention.sliding_window_pattern": slides, "attention.rope_pattern": slides}
    if listed:
        keys["attention.recurrent_layers"] = cycle(True, True, False, True, False)
    if listed or architecture == "hy_v4":
        keys["attention.indexer.types"] = cycle(True, False, True, False, False, count=blocks - drafts)
    return keys | _own_keys(architecture, cycle, listed, drafts)


def _own_keys(architecture, cycle, listed, drafts):
    match architecture:
        case "arwkv7" | "rwkv6" | "rwkv6qwen2" | "rwkv7":
            shifts = {"token_shift_count": 1} if architecture in ("arwkv7", "rwkv6qwen2") else {}
            return {"attention.head_count": 0, "attention.head_count_kv": 0, **shifts}
        case "chameleon":
            return {"vocab_size": 10240}
        case "clover_moe":
            return {"full_attention_interval": 3}
        case "deci":
            return {"attention.head_count": cycle(4, 4, 0, 4), "attention.head_count_kv": cycle(2, 1, 0, 0)}
        case "deepseek4":
            return _COMPRESSED | {"attention.compress_ratios": [0, 0, *cycle(4, 128, count=BLOCKS - 2), *[0] * drafts]}
        case "deepseek41":
            sources = {"attention.kv_source_layers": [2, 5, 8], "attention.indexer.source_layers": [2, 5, 8, 10]}
            return _COMPRESSED | sources | {"attention.compress_ratios": [0] * 2 + [2] * 6 + [1] * 4 + [0] * drafts}
        case "domynedge":
            return _NARROW_WINDOWS
        case "dots3note":
            sizes = {"kv_lora_rank": 256, "key_length": 320, "value_length": 256}
            sizes |= {"key_length_mla": 192, "value_length_mla": 128}
            indexers = {"attention.indexer.types": cycle(True, False, True, False, True)}
            return indexers | {f"attention.{key}_swa": size for key, size in sizes.items()}
        case "gemma-embedding2":
            return {"embedding_length_per_layer_input": 64}
        case "gemma3n":  # its shared layers need the last two caches to be one of each kind
            return {"attention.sliding_window_pattern": cycle(True, True, True, False)} if listed else {}
        case "gemma4":
            return _NARROW_WINDOWS | {"embedding_length_per_layer_input": 64, "attention.shared_kv_layers": 5}
        case "glm-dsa":
            return {} if drafts else {"context_length": 1048576}
        case "glm5-next":
            return {"attention.key_length": 512, "rope.dimension_count": 0}
        case "graniteswitch":
            tokens = {"adapters.token_ids_activate": [1], "adapters.token_ids_substitute": [2]}
            return tokens | {"adapters.count": 1, "adapters.lora_rank": 8}
        case "hrm_text":
            return {"hrm.layers_per_stack": 2, "hrm.h_cycles": 2, "hrm.l_cycles": 2}
        case "inkling2_loop":
            return {"loop.start": 2, "loop.end": 8, "loop.count": 3}
        case "metis16":
            return {"metis.pass_count": 2}
        case "mimo2":
            return {"attention.head_count_kv": cycle(1, 2, 1, 2, 1), "attention.key_length": 192}
        case "minicpm3":
            return _UNABSORBED
        case "mistral-large4" if listed:
            return {"attention.kv_source_map": [index // 2 * 2 for index in range(BLOCKS)], "attention.rope_pattern": 1}
        case "nanbeige":
            return {"num_loops": 2}
        case "nemotron_h" | "nemotron_h_moe":
            return {"feed_forward_length": cycle(0, 64, 0, count=BLOCKS) + [64] * drafts}
        case "nomic-bert-moe":
            return {"moe_every_n_layers": 2}
        case "openelm":
            return {"attention.head_count": cycle(4, 8), "attention.head_count_kv": cycle(1, 2)}
        case "plamo2":
            return {"ssm.group_count": 0}
        case "plm":
            return _UNABSORBED | {"attention.head_count": 1, "attention.head_count_kv": 1}
        case "qwen4exp":
            return _NGRAMS | ({"attention.compress_ratios": cycle(4)} if listed else {})
        case "zaya1":
            return {"ssm.conv_kernel": 2, "expert_used_count": 1}
    return {}
