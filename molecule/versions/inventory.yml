---
llama_nodes:
  hosts:
    lab-new:
    lab-old:
  vars:
    llama_ctx_size: 512
    llama_serial: 100%
