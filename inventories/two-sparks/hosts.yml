---
# One model that neither DGX Spark holds: ansible-playbook site.yml -i inventories/two-sparks/hosts.yml
llama_nodes:
  hosts:
    spark-1.example:
      llama_model: unsloth/Qwen3-235B-A22B-Instruct-2507-GGUF:Q4_K_M
      llama_workers: spark-2.example
    spark-2.example:
      llama_host: 192.0.2.2  # its address on the cable between the two
  vars:
    ansible_user: nvidia
    llama_api_key: "{{ lookup('llamafleet.llamacpp.api_key') }}"
