---
- name: Install the missing packages
  ansible.builtin.apt:
    name: "{{ _common_packages }}"
    update_cache: true
    install_recommends: false
    fail_on_autoremove: true  # a conflict must not cost the node a package, least of all NVIDIA's
    lock_timeout: 900  # a new board spends its first minutes on unattended upgrades
  become: true
