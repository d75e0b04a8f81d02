---
llama_nodes:
  hosts:
    lab-cut:
      lab_memory: 6g
      lab_docker: true
      lab_packages: [docker.io]
      lab_mounts: ["{{ lab_old_engine }}"]
  vars:
    llama_image: "{{ lab_registry }}/llama.cpp:server"
    llama_alias: tiny
    llama_ctx_size: 512
    llama_args: --context-shift
