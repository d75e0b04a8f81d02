---
- name: Find the nodes
  ansible.builtin.import_playbook: _find_nodes.yml

- name: Check the fleet
  hosts: "{{ query('llamafleet.llamacpp._nodes', 'with_gateways') or '!all' }}"
  gather_facts: false
  vars:
    _llama_playbook: status
  tasks:
    # A node that cannot be read becomes a row of the report.
    - name: Read the host
      llamafleet.llamacpp._read:
      become: true
      register: _llama_read
      ignore_errors: true
      ignore_unreachable: true

    - name: Print and save the report
      llamafleet.llamacpp._status_report:
      register: _llama_status_report
      run_once: true  # noqa: run-once[task]

    - name: Save the report as an AWX artifact
      ansible.builtin.set_stats:
        data:
          llamafleet_status: "{{ _llama_status_report.nodes }}"
          llamafleet_problems: "{{ _llama_status_report.problems }}"
        aggregate: false
      run_once: true  # noqa: run-once[task]

    - name: Fail the hosts that are not healthy
      ansible.builtin.fail:
        msg: This host is not healthy. The report above says why.
      when: inventory_hostname in _llama_status_report.unhealthy
