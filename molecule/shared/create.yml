---
# Boots every host of the scenario's inventory. Options come from the host variables
# lab_memory, lab_docker, lab_packages, lab_mounts, lab_suite and lab_vm.
- name: Create the lab hosts
  hosts: all
  gather_facts: false
  tasks:
    - name: Describe each host
      ansible.builtin.set_fact:
        lab_options:
          memory: "{{ lab_memory | default('2g') }}"
          docker: "{{ lab_docker | default(false) | bool }}"
          packages: "{{ lab_packages | default([]) }}"
          mounts: "{{ lab_mounts | default([]) }}"
          suite: "{{ lab_suite | default('bookworm') }}"
          vm: "{{ lab_vm | default(false) | bool }}"

    - name: Boot them  # noqa: run-once[task]
      ansible.builtin.command:
        argv: ["{{ ansible_playbook_python }}", -m, lab, up, "-"]
        stdin: "{{ dict(ansible_play_hosts | zip(ansible_play_hosts | map('extract', hostvars, 'lab_options'))) | to_json }}"
        chdir: "{{ playbook_dir }}/../../tests"
      delegate_to: localhost
      run_once: true
      changed_when: true
