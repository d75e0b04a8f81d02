---
- name: Find the nodes
  ansible.builtin.import_playbook: _find_nodes.yml

- name: Find faster flags
  hosts: "{{ query('llamafleet.llamacpp._nodes', 'with_gateways') or '!all' }}"
  gather_facts: false
  ignore_unreachable: true  # the report says which node was lost
  vars:
    _llama_playbook: calibrate
  tasks:
    - name: Refuse a slice of an AWX job  # noqa: run-once[task]
      llamafleet.llamacpp._inventory:
        refuse_slices: true
      run_once: true

    - name: Read the host
      llamafleet.llamacpp._read:
      become: true
      register: _llama_read
      ignore_errors: true

    - name: Choose one node of each kind
      llamafleet.llamacpp._calibrate:
        step: plan
      register: _llama_calibration

    - name: Install the agent
      ansible.builtin.include_role:
        name: llamafleet.llamacpp._common
        tasks_from: agent
      vars:
        _common_agent: "{{ _llama_calibration.agent }}"
      when: "'agent' in _llama_calibration"

    # A waiting host occupies an Ansible fork, so all nodes start before any waits.
    - name: Start the trials
      llamafleet.llamacpp._calibrate:
        step: start
      become: true
      register: _llama_trials
      when: _llama_calibration.chosen

    - name: Wait for the trials
      llamafleet.llamacpp._calibrate:
        step: wait
        job: "{{ _llama_trials.job }}"
      become: true
      when: "'job' in _llama_trials"

    - name: Record and report the results
      llamafleet.llamacpp._calibrate:
        step: report
      register: _llama_calibration_report
      run_once: true  # noqa: run-once[task]

    - name: Save the results as an AWX artifact
      ansible.builtin.set_stats:
        data:
          llamafleet_calibrations: "{{ _llama_calibration_report.calibrations }}"
        aggregate: false
      run_once: true  # noqa: run-once[task]

    - name: Fail if a server could not be calibrated
      ansible.builtin.fail:
        msg: "{{ _llama_calibration_report.problems | join('\n') }}"
      when: _llama_calibration_report.problems | length > 0
      run_once: true  # noqa: run-once[task]
