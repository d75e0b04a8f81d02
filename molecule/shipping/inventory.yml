---
jetsons:
  hosts:
    lab-p:
    lab-q:
  vars:
    llama_ctx_size: 512
