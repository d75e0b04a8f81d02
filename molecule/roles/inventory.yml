---
llama_nodes:
  hosts:
    lab-r1:
    lab-r2:
      lab_suite: trixie
  vars:
    llama_ctx_size: 512
