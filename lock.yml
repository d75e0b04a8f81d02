---
- name: Write the lock file
  ansible.builtin.import_playbook: playbooks/lock.yml
