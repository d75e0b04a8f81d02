---
- name: Read the hosts and plan the changes
  ansible.builtin.import_role:
    name: llamafleet.llamacpp.llama

- name: Update the gateway's routes
  ansible.builtin.import_tasks: route.yml
