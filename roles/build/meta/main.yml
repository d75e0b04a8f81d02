---
galaxy_info:
  author: The llamafleet maintainers
  description: Compile or install a native llama-server
  license: GPL-3.0-or-later
  min_ansible_version: "2.15"
