---
- name: Keep away from a node that is in use
  hosts: all
  gather_facts: false
  any_errors_fatal: true
  tasks:
    - name: Look for servers, a gateway and models, which the uninstall would remove
      ansible.builtin.stat:
        path: /var/lib/llamafleet
      register: gpu_state

    - name: Require that there are none
      ansible.builtin.assert:
        that: not gpu_state.stat.exists
        fail_msg: This machine has /var/lib/llamafleet, and this test ends with uninstall.yml. Run support.yml instead.
        quiet: true
