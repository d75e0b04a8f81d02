---
- name: Compile the lab's engine
  hosts: lab-builder
  gather_facts: false
  vars:
    llama_source_url: "{{ lab_source_url }}"
    llama_backend: cpu
    llama_cmake_options:
      LLAMA_USE_PREBUILT_UI: "OFF"
  roles:
    - llamafleet.llamacpp.build
