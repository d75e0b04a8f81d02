---
- name: Wait until the gateway reaches the new servers
  llamafleet.llamacpp._gateway:
    step: try_node
    gateway: "{{ item }}"
  delegate_to: "{{ item }}"
  loop: "{{ query('llamafleet.llamacpp._rollout', 'routing_gateways') }}"
  become: true

- name: Keep the change, or undo it if the gateway cannot use it
  llamafleet.llamacpp._job:
    start: settle
  become: true
