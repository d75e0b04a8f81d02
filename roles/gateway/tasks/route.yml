---
- name: Compare the gateway's routes with the nodes' servers
  llamafleet.llamacpp._gateway:
    step: compare
  register: _gateway_plan

- name: Configure the gateway
  ansible.builtin.include_tasks: configure.yml
  when: _gateway_plan.work | length > 0

- name: Check that the gateway can reach the healthy servers
  llamafleet.llamacpp._gateway:
    step: prove
  become: true
