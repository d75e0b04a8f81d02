---
# Three models that take turns on one Orin Nano: ansible-playbook site.yml -i inventories/orin-on-demand/hosts.yml
jetsons:
  hosts:
    orin-01.example:
  vars:
    ansible_user: nvidia
    llama_api_key: "{{ lookup('llamafleet.llamacpp.api_key') }}"
    llama_idle_timeout: 30m
    llama_models:
      coder:
        llama_profile: qwen-coder-3b
      chat:
        llama_model: unsloth/gemma-4-E2B-it-GGUF:Q4_K_M
        llama_mmproj: none
        llama_ctx_size: 16k
      vision:
        llama_profile: lfm2-vl-1.6b
