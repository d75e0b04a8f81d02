---
- name: Find the nodes
  ansible.builtin.import_playbook: _find_nodes.yml

- name: Uninstall
  hosts: "{{ query('llamafleet.llamacpp._nodes') + groups.get('llama_gateway', []) or '!all' }}"
  gather_facts: false
  tasks:
    - name: Remove the servers, and the files and account that the collection made
      llamafleet.llamacpp._uninstall:
      become: true
