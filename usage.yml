---
- name: Tell who has used the fleet
  ansible.builtin.import_playbook: playbooks/usage.yml
