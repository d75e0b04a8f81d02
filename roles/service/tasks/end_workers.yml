---
- name: Stop or remove the workers that their head does not use
  llamafleet.llamacpp._job:
    start: end_workers
  become: true
