---
galaxy_info:
  author: The llamafleet maintainers
  description: Set the power mode, clocks and CPU governor, and stop Ollama
  license: GPL-3.0-or-later
  min_ansible_version: "2.15"
