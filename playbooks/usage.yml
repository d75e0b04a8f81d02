---
- name: Check the inventory
  ansible.builtin.import_playbook: _find_nodes.yml
  vars:
    _llama_playbook: usage

- name: Report the use of the fleet
  hosts: "{{ groups.get('llama_gateway') or '!all' }}"
  gather_facts: false
  tasks:
    - name: Choose the days, once for all gateways
      llamafleet.llamacpp._usage_report:
        step: choose
      register: _llama_usage_days
      run_once: true  # noqa: run-once[task]

    # The report names a gateway that cannot be read.
    - name: Read the record of use
      llamafleet.llamacpp._usage:
        since: "{{ _llama_usage_days.since }}"
      become: true
      ignore_errors: true  # noqa: ignore-errors
      ignore_unreachable: true

    - name: Print and save the report
      llamafleet.llamacpp._usage_report:
        step: report
        since: "{{ _llama_usage_days.since }}"
      register: _llama_usage_report
      run_once: true  # noqa: run-once[task]

    - name: Save the report as an AWX artifact
      ansible.builtin.set_stats:
        data:
          llamafleet_usage: "{{ _llama_usage_report.usage }}"
        aggregate: false
      run_once: true  # noqa: run-once[task]

    - name: Fail the gateways that could not be read
      ansible.builtin.fail:
        msg: This gateway is missing from the sums. The report above says why.
      when: inventory_hostname in _llama_usage_report.unread
