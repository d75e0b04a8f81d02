---
galaxy_info:
  author: The llamafleet maintainers
  description: Run llama-server as a service, and prove that it answers
  license: GPL-3.0-or-later
  min_ansible_version: "2.15"
