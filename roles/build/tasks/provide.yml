---
- name: Get llama-server to each node, with one compile or download for a kind of hardware
  ansible.builtin.include_role:
    name: llamafleet.llamacpp._common
    tasks_from: supply
  vars:
    _common_kind: engine
  when: "'engines' in _llama_plan.work"
