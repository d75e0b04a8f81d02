---
- name: Find the nodes
  ansible.builtin.import_playbook: _find_nodes.yml

- name: Fill the bundle
  hosts: "{{ query('llamafleet.llamacpp._nodes') or '!all' }}"
  gather_facts: false
  vars:
    _llama_playbook: bundle
  tasks:
    # For a node that cannot be read, its settings are enough.
    - name: Read the host
      llamafleet.llamacpp._read:
      become: true
      register: _llama_read
      ignore_errors: true
      ignore_unreachable: true

    - name: Fetch what the bundle lacks
      llamafleet.llamacpp._bundle:
      become: true

    - name: Report what it holds
      llamafleet.llamacpp._lock_report:
      run_once: true  # noqa: run-once[task]
