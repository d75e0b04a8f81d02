---
- name: Start downloading the models, which need not wait for the compile
  llamafleet.llamacpp._supply:
    step: head_start
  become: true
  when: "'head_start' in _llama_plan.work"

- name: Install llama-server on each node, compiling or downloading it once for each kind of hardware
  ansible.builtin.include_role:
    name: llamafleet.llamacpp._common
    tasks_from: supply
  vars:
    _common_kind: engine
  when: "'engines' in _llama_plan.work"
