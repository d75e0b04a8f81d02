---
jetsons:
  hosts:
    lab-p:
    lab-q:
  vars:
    llama_ctx_size: 512
    llama_image:  # or each run warns that it has no effect
