---
# The other roles start with this one. Within a play, only the first of them reads and plans.
- name: Read the hosts
  ansible.builtin.import_tasks: read.yml

- name: Plan the changes
  ansible.builtin.import_tasks: plan.yml
