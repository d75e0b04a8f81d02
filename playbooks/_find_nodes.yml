---
# Contacts no host. It also makes hostvars, and so an inventory's llama_hosts, visible to the next play's keywords.
- name: Find the nodes
  # Nodes come first, as Ansible prints the first host's name.
  hosts: "{{ groups.get('jetsons', []) + groups.get('llama_nodes', []) + ['all', 'localhost'] }}"
  gather_facts: false
  tasks:
    - name: Refuse an Ansible that is too old  # noqa: run-once[task]
      ansible.builtin.fail:
        msg: >-
          This is ansible-core {{ ansible_version.full }}, and the collection needs 2.15 or later.
          Run `pipx install ansible-core`, or `pipx install 'ansible-core<2.20'` for JetPack 5.
      when: (ansible_version.major, ansible_version.minor) < (2, 15)
      run_once: true

    - name: Check the inventory and the command line  # noqa: run-once[task]
      llamafleet.llamacpp._inventory:
      run_once: true
