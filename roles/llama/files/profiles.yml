---
# llama_profile: name -> settings. A user's own settings win, and llama_args are merged.

# A coding assistant on an Orin Nano.
qwen-coder-3b:
  llama_model: Qwen/Qwen2.5-Coder-3B-Instruct-GGUF/qwen2.5-coder-3b-instruct-q4_k_m.gguf
  llama_ctx_size: 16384
  llama_gpu_layers: all
  llama_args:
    batch-size: 128
    ubatch-size: 128

# About the largest model that an Orin Nano holds. Moving layers to its CPU would save nothing: they share the memory.
deepseek-coder-6.7b:
  llama_model: TheBloke/deepseek-coder-6.7B-instruct-GGUF:Q4_K_M
  llama_ctx_size: 4096
  llama_args:
    batch-size: 128
    ubatch-size: 128
    # This file is older than the header's keys for a pre-tokenizer and a chat template.
    override-kv: tokenizer.ggml.pre=str:deepseek-coder
    chat-template: >-
      {%- for message in messages -%}
      {%- if message.role == 'system' -%}{{- message.content ~ '\n' -}}
      {%- elif message.role == 'assistant' -%}{{- '### Response:\n' ~ message.content ~ '\n<|EOT|>\n' -}}
      {%- else -%}{{- '### Instruction:\n' ~ message.content ~ '\n' -}}
      {%- endif -%}
      {%- endfor -%}
      {%- if add_generation_prompt -%}{{- '### Response:\n' -}}{%- endif -%}

# A 128k context on an Orin Nano, in NVIDIA's container and on Ollama's port.
gemma4-e2b-128k:
  llama_model: unsloth/gemma-4-E2B-it-GGUF/gemma-4-E2B-it-Q3_K_M.gguf
  llama_mmproj: none
  llama_runtime: docker
  llama_port: 11434
  llama_ctx_size: 131072
  llama_gpu_layers: all
  llama_flash_attn: "on"

# A thinking model with multi-token prediction, on a DGX Spark.
qwen3.6-35b-mtp:
  llama_model: unsloth/Qwen3.6-35B-A3B-MTP-GGUF:UD-Q4_K_XL
  llama_port: 30000
  llama_ctx_size: max
  llama_args:
    spec-type: draft-mtp
    spec-draft-n-max: 3

# Vision on an Orin Nano, small enough to leave the GPU's memory to other programs.
lfm2-vl-1.6b:
  llama_model: LiquidAI/LFM2-VL-1.6B-GGUF/LFM2-VL-1.6B-Q4_0.gguf
  llama_mmproj: mmproj-LFM2-VL-1.6B-Q8_0.gguf
  llama_ctx_size: 4096
  llama_gpu_layers: all

# For any machine. Its memory decides the context size and the number of layers on a small GPU.
llama2-7b-chat:
  llama_model: TheBloke/Llama-2-7B-Chat-GGUF/llama-2-7b-chat.Q4_K_M.gguf
  llama_args:
    # This file has no chat template. A built-in template's name would be taken as text while Jinja is on.
    chat-template: >-
      {%- for message in messages -%}
      {%- if message.role == 'system' -%}{{- '[INST] <<SYS>>\n' ~ message.content ~ '\n<</SYS>>\n\n' -}}
      {%- elif message.role == 'assistant' -%}{{- ' ' ~ message.content ~ ' </s><s>' -}}
      {%- elif not loop.first and messages[loop.index0 - 1].role == 'system' -%}{{- message.content ~ ' [/INST]' -}}
      {%- else -%}{{- '[INST] ' ~ message.content ~ ' [/INST]' -}}
      {%- endif -%}
      {%- endfor -%}
