---
# A large model and an embedding model on one DGX Spark: ansible-playbook site.yml -i inventories/spark/hosts.yml
llama_nodes:
  hosts:
    spark.example:
  vars:
    ansible_user: nvidia
    llama_api_key: "{{ lookup('llamafleet.llamacpp.api_key') }}"
    llama_instances:
      chat:
        llama_profile: qwen3.6-35b-mtp
        llama_parallel: 2
      embed:
        llama_model: nomic-ai/nomic-embed-text-v1.5-GGUF:Q8_0
        llama_port: 30001
