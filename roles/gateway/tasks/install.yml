---
- name: Install HAProxy and the router's libraries
  ansible.builtin.import_role:
    name: llamafleet.llamacpp._common
    tasks_from: packages
  vars:
    _common_packages: "{{ _gateway_plan.work.packages }}"
    _common_start_services: false
  when: "'packages' in _gateway_plan.work"

- name: Disable haproxy.service, because the gateway has its own service
  ansible.builtin.systemd_service:
    name: haproxy
    enabled: false
  become: true
  when: "'haproxy' in _gateway_plan.work.packages | default([])"

- name: Create the router's account
  ansible.builtin.user:
    name: llamafleet-router
    system: true
    create_home: false
    home: /nonexistent
    shell: /usr/sbin/nologin
  become: true
  when: "'account' in _gateway_plan.work"
