---
- name: Store the models on each node, downloading them once for the fleet
  ansible.builtin.include_role:
    name: llamafleet.llamacpp._common
    tasks_from: supply
  vars:
    _common_kind: model
  when: "'models' in _llama_plan.work"
