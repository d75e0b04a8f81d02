---
- name: Find the nodes
  ansible.builtin.import_playbook: _find_nodes.yml

- name: Plan, and prepare the previous releases with the current keys
  hosts: "{{ query('llamafleet.llamacpp._nodes', 'with_gateways') or '!all' }}"
  gather_facts: false
  vars:
    _llama_playbook: rollback
  tasks:
    - name: Read the hosts and plan the changes
      ansible.builtin.import_role:
        name: llamafleet.llamacpp.llama

    - name: Install the agent
      ansible.builtin.import_role:
        name: llamafleet.llamacpp._common
        tasks_from: prerequisites

    - name: Write the previous releases
      ansible.builtin.import_role:
        name: llamafleet.llamacpp.service
        tasks_from: stage

- name: Restart in batches, and report
  ansible.builtin.import_playbook: _switch.yml
