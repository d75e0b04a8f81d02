---
llama_nodes:
  hosts:
    lab-vm:
      lab_vm: true
  vars:
    llama_archive_url: "{{ lab_arm64_url }}"
    llama_archive_sha256: "{{ lab_arm64_sha256 }}"
    llama_alias: tiny
    llama_ctx_size: 512
