---
- name: Write a file for a bug report
  ansible.builtin.import_playbook: playbooks/support.yml
