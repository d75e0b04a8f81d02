---
- name: Read the host
  llamafleet.llamacpp._read:
  become: true
  register: _llama_read
