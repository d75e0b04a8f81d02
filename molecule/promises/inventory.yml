---
llama_nodes:
  hosts:
    lab-a:
      llama_alias: smol
    lab-b:
      llama_alias: second
      llama_api_key: second-key-0123456789
  vars:
    llama_parallel: 1
    llama_ctx_size: 2048
llama_gateway:
  hosts:
    lab-c:
