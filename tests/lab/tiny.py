"""A two-layer random llama, which loads at once and babbles in lowercase letters, and a projector for it."""

import string

import gguf
import numpy as np

WIDTH, FEED_FORWARD, HEADS, KV_HEADS, LAYERS, CONTEXT = 128, 256, 4, 2, 2, 4096
SPECIAL = ["<unk>", "<s>", "</s>"]
CHAT_TEMPLATE = (
    "{% for message in messages %}{{ message['role'] + ': ' + message['content'] + '\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ 'assistant: ' }}{% endif %}"
)


def save(writer, tensors, quant):
    """Finish a GGUF file with these tensors. Only matrices are quantized, as in real files."""
    writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{quant}"])
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    for name, values in tensors.items():
        kind = gguf.GGMLQuantizationType[quant if values.ndim > 1 and "position" not in name else "F32"]
        writer.add_tensor(name, gguf.quantize(values.astype(np.float32), kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_model(path, quant, seed=1, tensors_per_part=0):
    writer = gguf.GGUFWriter(path, "llama", split_max_tensors=tensors_per_part)
    writer.add_name("tiny")
    writer.add_context_length(CONTEXT)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(FEED_FORWARD)
    writer.add_block_count(LAYERS)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(KV_HEADS)
    writer.add_layer_norm_rms_eps(1e-5)

    tokens = [*SPECIAL, *(f"<0x{byte:02X}>" for byte in range(256)), "\N{LOWER ONE EIGHTH BLOCK}"]
    kinds = gguf.TokenType
    writer.add_tokenizer_model("llama")
    writer.add_token_list(tokens)
    writer.add_token_scores([0.0] * len(tokens))
    writer.add_token_types([kinds.UNKNOWN, kinds.CONTROL, kinds.CONTROL, *[kinds.BYTE] * 256, kinds.NORMAL])
    writer.add_unk_token_id(0)
    writer.add_bos_token_id(1)
    writer.add_eos_token_id(2)
    writer.add_chat_template(CHAT_TEMPLATE)
    save(writer, _weights(np.random.default_rng(seed), len(tokens)), quant)


def _weights(random, vocabulary):
    # Random bytes are not UTF-8, which the server treats as an error. So every embedding carries the same
    # large first value, and the output layer uses it to rule out all tokens but letters.
    embedding = random.normal(0, 1, (vocabulary, WIDTH))
    embedding[:, 0] = 8
    output = random.normal(0, 0.1, (vocabulary, WIDTH))
    output[:, 0] = -20
    output[[len(SPECIAL) + ord(letter) for letter in string.ascii_lowercase], 0] = 0

    tensors = {"token_embd.weight": embedding, "output_norm.weight": np.ones(WIDTH), "output.weight": output}
    kv_width = WIDTH // HEADS * KV_HEADS
    shapes = {
        "attn_q": (WIDTH, WIDTH),
        "attn_k": (kv_width, WIDTH),
        "attn_v": (kv_width, WIDTH),
        "attn_output": (WIDTH, WIDTH),
        "ffn_gate": (FEED_FORWARD, WIDTH),
        "ffn_up": (FEED_FORWARD, WIDTH),
        "ffn_down": (WIDTH, FEED_FORWARD),
    }
    for layer in range(LAYERS):
        tensors |= {f"blk.{layer}.{name}.weight": np.ones(WIDTH) for name in ("attn_norm", "ffn_norm")}
        tensors |= {f"blk.{layer}.{name}.weight": random.normal(0, 0.02, shape) for name, shape in shapes.items()}
    return tensors


def write_projector(path):
    """A one-layer vision encoder of Gemma 3's kind, which turns any image into four tokens."""
    width, feed_forward, image, patch = 32, 64, 64, 8
    writer = gguf.GGUFWriter(path, "clip")
    writer.add_type("mmproj")
    writer.add_clip_has_vision_encoder(True)
    writer.add_clip_projector_type("gemma3")
    writer.add_vision_image_size(image)
    writer.add_vision_patch_size(patch)
    writer.add_vision_embedding_length(width)
    writer.add_vision_feed_forward_length(feed_forward)
    writer.add_vision_projection_dim(WIDTH)
    writer.add_vision_block_count(1)
    writer.add_vision_head_count(1)
    writer.add_vision_attention_layernorm_eps(1e-6)
    writer.add_vision_image_mean([0.5] * 3)
    writer.add_vision_image_std([0.5] * 3)

    shapes = {
        "v.patch_embd.weight": (width, 3, patch, patch),
        "v.position_embd.weight": ((image // patch) ** 2, width),
        **{f"v.blk.0.attn_{name}.weight": (width, width) for name in ("q", "k", "v", "out")},
        **{f"v.blk.0.{name}.weight": (width,) for name in ("ln1", "ln2")},
        "v.blk.0.ffn_up.weight": (feed_forward, width),
        "v.blk.0.ffn_down.weight": (width, feed_forward),
        "mm.soft_emb_norm.weight": (width,),
        "mm.input_projection.weight": (width, WIDTH),
    }
    random = np.random.default_rng(1)
    save(writer, {name: random.normal(0, 0.1, shape) for name, shape in shapes.items()}, "F16")


def write_adapter(path):
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_type("adapter")
    writer.add_string("adapter.type", "lora")
    shapes = {"blk.0.attn_q.weight.lora_a": (32, WIDTH), "blk.0.attn_q.weight.lora_b": (WIDTH, 32)}
    save(writer, {name: np.full(shape, 0.01) for name, shape in shapes.items()}, "F16")


def write_control_vector(path):
    save(gguf.GGUFWriter(path, "controlvector"), {"direction.1": np.full(WIDTH, 0.01)}, "F16")
