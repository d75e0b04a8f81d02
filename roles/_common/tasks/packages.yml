---
- name: Say what is being installed, as that can take minutes
  ansible.builtin.debug:
    msg: installing {{ _common_packages | join(', ') }}

- name: Install the missing packages
  llamafleet.llamacpp._packages:
    names: "{{ _common_packages }}"
    start_services: "{{ _common_start_services | default(true) }}"
  become: true
  # A new board spends its first minutes on unattended upgrades.
  register: _common_apt  # noqa: var-naming[no-role-prefix]
  until: not (_common_apt.busy | default(false))
  retries: 180
  delay: 10
