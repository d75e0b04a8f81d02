---
- name: Install the units
  when: "'units' in _llama_plan.work"
  become: true
  block:
    - name: Write the unit files
      ansible.builtin.copy:
        src: "{{ item }}"
        dest: /etc/systemd/system/{{ item }}
        owner: root
        group: root
        mode: "0644"
      loop: "{{ _llama_plan.work.units }}"
      register: _service_unit_files

    - name: Make systemd read the unit files  # noqa: no-handler (the tasks that follow need it now)
      ansible.builtin.systemd_service:
        daemon_reload: true
      when: _service_unit_files is changed

- name: Write the releases, and check their command lines against the engine
  llamafleet.llamacpp._job:
    start: release
  become: true
  when: "'switch' in _llama_plan.work or 'releases' in _llama_plan.work"

- name: Check the command lines against the engine, without writing a release
  llamafleet.llamacpp._check:
  become: true
  when: "'check' in _llama_plan.work"
