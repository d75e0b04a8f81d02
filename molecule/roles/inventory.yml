---
llama_nodes:
  hosts:
    lab-r1:
    lab-r2:
  vars:
    llama_ctx_size: 512
