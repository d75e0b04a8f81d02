---
- name: Find faster flags
  ansible.builtin.import_playbook: playbooks/calibrate.yml
