---
# A waiting host takes up a fork, so every node starts before any waits.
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
