---
- name: Say what is being installed, as that can take minutes
  ansible.builtin.debug:
    msg: installing {{ _common_packages | join(', ') }}

- name: Install the missing packages
  ansible.builtin.apt:
    name: "{{ _common_packages }}"
    update_cache: true
    install_recommends: false
    fail_on_autoremove: true  # a conflict must not cost the node a package, least of all NVIDIA's
    policy_rc_d: "{{ _common_policy_rc_d | default(omit) }}"
    lock_timeout: 10
  become: true
  environment:
    NEEDRESTART_SUSPEND: "1"  # or Ubuntu restarts other services after the installation
  # A new board spends its first minutes on unattended upgrades. Before ansible-core 2.19, apt-get does not wait.
  register: _common_apt  # noqa: var-naming[no-role-prefix]
  until: >-
    (_common_apt.msg | default('') ~ _common_apt.stderr | default(''))
    is not search('Could not get lock|Failed to lock|is another process using it')
  retries: 90
  delay: 10
