---
- name: Tune the board
  when: "'tuning' in _llama_plan.work"
  become: true
  block:
    - name: Apply the tuning
      llamafleet.llamacpp._job:
        start: tuning
      register: _tuning_applied

    - name: Change a power mode that requires a reboot
      when: _tuning_applied.reboot_into | default(none) is not none
      block:
        - name: Let nvpmodel reboot the board
          ansible.builtin.reboot:
            reboot_command: /bin/sh -c 'echo yes | nvpmodel -m {{ _tuning_applied.reboot_into | int }}'

        - name: Check the power mode, and apply the rest of the tuning
          llamafleet.llamacpp._job:
            start: tuning
            after_reboot: true

    - name: Install the unit that applies the tuning at boot
      ansible.builtin.copy:
        src: llamafleet-tuning.service
        dest: /etc/systemd/system/llamafleet-tuning.service
        owner: root
        group: root
        mode: "0644"

    - name: Enable the tuning unit if it has something to apply
      ansible.builtin.systemd_service:
        name: llamafleet-tuning.service
        enabled: "{{ _llama_plan.work.tuning.at_boot }}"
        daemon_reload: true

    - name: Flush the tuning unit to disk, so that it survives a power cut
      ansible.builtin.command: sync
      changed_when: false

    - name: Check that the servers still answer
      llamafleet.llamacpp._job:
        start: proof
      when: "'proof' in _llama_plan.work"
