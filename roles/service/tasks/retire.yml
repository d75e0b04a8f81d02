---
- name: Stop or remove the workers that their head does not use
  llamafleet.llamacpp._job:
    start: retire
  become: true
