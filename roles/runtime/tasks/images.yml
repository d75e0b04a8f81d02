---
# A waiting host occupies an Ansible fork, so all nodes start their jobs before any node waits.
- name: Start pulling the images
  llamafleet.llamacpp._job:
    start: engine
    wait: false
  become: true
  register: _runtime_started

- name: Wait until the images are pulled
  llamafleet.llamacpp._job:
    join: "{{ _runtime_started.job }}"
  become: true
