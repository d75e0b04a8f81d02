---
llama_nodes:
  hosts:
    lab-11:
      lab_suite: bullseye
      lab_mounts: ["{{ lab_old_engine }}"]
      llama_engine: existing  # the lab's own build needs a newer glibc
      llama_engine_path: "{{ lab_old_engine }}/bin/llama-server"
    lab-13:
      lab_suite: trixie
  vars:
    llama_ctx_size: 512
llama_gateway:
  hosts:
    lab-13:
