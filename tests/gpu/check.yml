---
- name: Require that the GPU serves from inside the sandbox
  hosts: all
  gather_facts: false
  become: true
  tasks:
    - name: Find the server's process
      ansible.builtin.systemd_service:
        name: llamafleet@default.service
      register: gpu_unit

    - name: Read what the kernel says of it
      ansible.builtin.command:
        argv: [cat, "/proc/{{ gpu_unit.status.MainPID }}/status", "/proc/{{ gpu_unit.status.MainPID }}/cmdline"]
      register: gpu_process
      changed_when: false

    - name: Check it  # site.yml has had it generate tokens, and a device that is missing fails a start
      ansible.builtin.assert:
        that:
          - gpu_process.stdout is search('--device.CUDA0')
          - gpu_process.stdout is search('NoNewPrivs:\\s+1')
          - gpu_process.stdout is search('Seccomp:\\s+2')
          - gpu_process.stdout is search('CapEff:\\s+0+\\s')
        quiet: true
