---
galaxy_info:
  author: The llamafleet maintainers
  description: Set up Docker and pull the llama.cpp image
  license: GPL-3.0-or-later
  min_ansible_version: "2.15"
