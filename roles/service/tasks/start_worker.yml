---
- name: Start the worker for the head's new release, beside that of its old one
  llamafleet.llamacpp._job:
    start: start_worker
  become: true
  register: _service_worker
  when: _llama_plan.work.start_worker.start

- name: Prove that only the head can connect to the worker
  llamafleet.llamacpp._fence:
  delegate_to: "{{ _llama_plan.work.start_worker.witness or inventory_hostname }}"
  when: _service_worker is not failed and _service_worker is not unreachable
