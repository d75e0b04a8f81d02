"""A stand-in for Ansible, which runs the real playbooks and plugins."""
