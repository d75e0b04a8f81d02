---
- name: See what the gateway lacks
  llamafleet.llamacpp._gateway:
    step: compare
  register: _gateway_plan

- name: Install what the gateway needs
  ansible.builtin.include_tasks: install.yml
  when: _gateway_plan.work | length > 0

- name: Give the gateway its routes, and check that it reaches the healthy servers
  llamafleet.llamacpp._gateway:
    step: configure
  become: true
