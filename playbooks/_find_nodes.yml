---
# Contacts no host. It also makes hostvars, and so an inventory's llama_hosts, visible to the next play's keywords.
- name: Find the nodes
  hosts: all:localhost
  gather_facts: false
  tasks:
    - name: Refuse an Ansible that is too old  # noqa: run-once[task]
      ansible.builtin.fail:
        msg: >-
          This is ansible-core {{ ansible_version.full }}, and the collection needs 2.15 or later.
          Run `pipx install ansible-core`, or `pipx install 'ansible-core<2.20'` for JetPack 5.
      when: (ansible_version.major, ansible_version.minor) < (2, 15)
      run_once: true

    - name: Refuse an inventory that has no node  # noqa: run-once[task]
      ansible.builtin.fail:
        msg: >-
          The inventory has no node. Put your hosts in the group jetsons or llama_nodes,
          or name them with a host pattern in llama_hosts. Did you pass -i?
          If Ansible warned above that it cannot parse an INI file, save the file without a byte-order mark.
      when: query('llamafleet.llamacpp._nodes') | length == 0
      run_once: true
