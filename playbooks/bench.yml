---
- name: Find the nodes
  ansible.builtin.import_playbook: _find_nodes.yml

- name: Benchmark
  hosts: "{{ query('llamafleet.llamacpp._nodes') or '!all' }}"
  gather_facts: false
  tasks:
    # A node that cannot be measured becomes a row of the report.
    - name: Measure each instance
      llamafleet.llamacpp._bench:
      become: true
      register: _llama_bench
      ignore_errors: true
      ignore_unreachable: true

    - name: Compare identical nodes, and save the results
      llamafleet.llamacpp._bench_report:
        nodes: "{{ ansible_play_hosts_all }}"
      register: _llama_bench_report
      run_once: true  # noqa: run-once[task]

    - name: Save the results as an AWX artifact
      ansible.builtin.set_stats:
        data:
          llamafleet_bench: "{{ _llama_bench_report.entries }}"
        aggregate: false
      run_once: true  # noqa: run-once[task]
