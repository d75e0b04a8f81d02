---
- name: Install and configure HAProxy
  become: true
  diff: false  # the files hold a private key, and hashes of the API keys
  vars:
    _gateway_files: "{{ _gateway_plan.work.files | default([]) }}"
  block:
    - name: Install HAProxy
      ansible.builtin.import_role:
        name: llamafleet.llamacpp._common
        tasks_from: packages
      vars:
        _common_packages: [haproxy]
        _common_policy_rc_d: 101
      when: "'haproxy' in _gateway_plan.work"

    - name: Disable haproxy.service, because the gateway has its own service
      ansible.builtin.systemd_service:
        name: haproxy
        enabled: false
      when: "'haproxy' in _gateway_plan.work"

    - name: Install the agent
      ansible.builtin.import_role:
        name: llamafleet.llamacpp._common
        tasks_from: agent
      vars:
        _common_agent: "{{ _gateway_plan.work.agent }}"
      when: "'agent' in _gateway_plan.work"

    - name: Create the gateway's folder
      ansible.builtin.file:
        path: /var/lib/llamafleet/gateway
        state: directory
        owner: root
        group: root
        mode: "0755"

    - name: Write the gateway's configuration, which HAProxy checks first
      ansible.builtin.copy:
        src: "{{ item.src }}"
        dest: "{{ item.dest }}"
        owner: root
        group: root
        mode: "0600"
        validate: "{{ '/usr/sbin/haproxy -c -q -f %s' if item.dest.endswith('.cfg') else omit }}"
      loop: "{{ _gateway_files | selectattr('dest', 'match', '/var/') | list }}"
      loop_control:
        label: "{{ item.dest }}"

    - name: Install the gateway's units
      ansible.builtin.copy:
        src: "{{ item.src }}"
        dest: "{{ item.dest }}"
        owner: root
        group: root
        mode: "0644"
      loop: "{{ _gateway_files | selectattr('dest', 'match', '/etc/') | list }}"
      loop_control:
        label: "{{ item.dest }}"
      register: _gateway_units

    - name: Start or reload the gateway
      ansible.builtin.systemd_service:
        name: llamafleet-gateway
        state: reloaded
        enabled: true
        daemon_reload: "{{ _gateway_units is changed }}"
      when: "'files' in _gateway_plan.work"

    - name: Start or reload the gateway's reader of large requests
      ansible.builtin.systemd_service:
        name: llamafleet-gateway-reader
        state: reloaded
      when: "'files' in _gateway_plan.work"

    - name: Flush the gateway's files to disk, so that they survive a power cut
      ansible.builtin.command: sync
      changed_when: false

    - name: Remove the scripts of earlier configurations
      ansible.builtin.file:
        path: "{{ item }}"
        state: absent
      loop: "{{ _gateway_plan.work.old_scripts | default([]) }}"
