---
# One model on whatever is at hand: ansible-playbook site.yml -i inventories/mixed-fleet/hosts.yml
# Each node gets the backend and the context that suit it.
llama_nodes:
  hosts:
    orin-nx.example:
      ansible_user: nvidia
      llama_data_dir: /mnt/nvme/llamafleet
    geforce.example:
      llama_runtime: docker
    radeon.example:
    pi-5.example:
      ansible_user: pi
  vars:
    llama_profile: llama2-7b-chat
    llama_api_key: "{{ lookup('llamafleet.llamacpp.api_key') }}"
