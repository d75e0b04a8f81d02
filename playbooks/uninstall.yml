---
- name: Find the nodes
  ansible.builtin.import_playbook: _find_nodes.yml

- name: Uninstall
  hosts: "{{ query('llamafleet.llamacpp._nodes', 'with_gateways') or '!all' }}"
  gather_facts: false
  tasks:
    - name: Refuse a slice of an AWX job  # noqa: run-once[task]
      llamafleet.llamacpp._inventory:
        refuse_slices: true
      run_once: true

    - name: Remove the servers, and the files and account that the collection made
      llamafleet.llamacpp._uninstall:
      become: true
      register: _llama_uninstall

    - name: Remove the routes to the uninstalled nodes from a gateway that stays
      ansible.builtin.include_role:
        name: llamafleet.llamacpp.gateway
      when: _llama_uninstall.gateway_stays | default(false)
