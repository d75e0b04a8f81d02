---
# Every released version reads this file, so it may use only the settings of the oldest.
llama_nodes:
  hosts:
    lab-up-a:
      llama_instances:
        default:
        second:
          llama_model: lab/tiny-GGUF:Q8_0
          llama_alias: second
          llama_port: 8081
    lab-up-b:
  vars:
    llama_engine: source
    llama_parallel: 2
    llama_ctx_size: 1024
llama_gateway:
  hosts:
    lab-up-a:
