---
all:
  vars:
    llama_image: "{{ lab_registry }}/llama.cpp:server"
jetsons:
  vars:
    llama_model: hf.co/lab/SmolLM2-135M-Instruct-GGUF:q8_0
    llama_ctx_size: 2k
  hosts:
    lab-native:
      lab_memory: 6g
      llama_engine: source
    lab-docker:
      lab_docker: true
      llama_runtime: Docker
llama_nodes:
  hosts:
    lab-spare:
