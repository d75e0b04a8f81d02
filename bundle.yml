---
- name: Fill the bundle
  ansible.builtin.import_playbook: playbooks/bundle.yml
