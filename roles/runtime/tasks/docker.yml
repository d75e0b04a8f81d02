---
- name: Start Docker
  ansible.builtin.systemd_service:
    name: docker
    state: started
    enabled: true
  become: true
  when: "'docker_start' in _llama_plan.work"

- name: Add NVIDIA's runtime to Docker
  when: "'docker_nvidia' in _llama_plan.work"
  become: true
  block:
    - name: Add NVIDIA's runtime to daemon.json
      ansible.builtin.command: nvidia-ctk runtime configure --runtime=docker
      changed_when: true

    - name: Reload Docker, which leaves its containers running
      ansible.builtin.systemd_service:
        name: docker
        state: reloaded

- name: Load the images of the bundle, sending each into the fleet once
  ansible.builtin.include_role:
    name: llamafleet.llamacpp._common
    tasks_from: supply
  vars:
    _common_kind: image
  when: "'bundled_images' in _llama_plan.work"

- name: Pull the images
  ansible.builtin.include_tasks: images.yml
  when: "'images' in _llama_plan.work"
