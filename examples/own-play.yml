---
# The roles in a play of your own: ansible-playbook examples/own-play.yml -i jetsons.ini
- name: Serve a model, with a step of our own before the restart
  hosts: jetsons
  gather_facts: false
  roles:
    - llamafleet.llamacpp.prerequisites
    - llamafleet.llamacpp.build
    - llamafleet.llamacpp.model
    - llamafleet.llamacpp.runtime
  tasks:
    - name: Write a login message
      ansible.builtin.copy:
        content: "This machine serves llama.cpp. See `systemctl status llamafleet@default`.\n"
        dest: /etc/motd
        mode: "0644"
      become: true

    - name: Start the server, and check that it answers
      ansible.builtin.import_role:
        name: llamafleet.llamacpp.service
