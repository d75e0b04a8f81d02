---
# The other roles start with this one. Within a play, only the first of them reads and plans.
- name: Read the host
  llamafleet.llamacpp._read:
  become: true
  register: _llama_read

- name: Look up the models that no node has yet
  llamafleet.llamacpp._look_up:
  become: true
  when: _llama_read.must_look_up | default(false)

- name: Plan the fleet
  llamafleet.llamacpp._plan:
  register: _llama_plan
