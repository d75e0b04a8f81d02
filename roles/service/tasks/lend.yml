---
- name: Start the worker for the head's new release, beside that of its old one
  llamafleet.llamacpp._job:
    start: lend
  become: true
  register: _service_lend
  when: _llama_plan.work.lend.start

- name: Prove that only the head can connect to the worker
  llamafleet.llamacpp._fence:
  delegate_to: "{{ _llama_plan.work.lend.witness or inventory_hostname }}"
  when: _service_lend is not failed and _service_lend is not unreachable
