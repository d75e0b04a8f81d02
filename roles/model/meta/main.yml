---
galaxy_info:
  author: The llamafleet maintainers
  description: Download, verify and store the models
  license: GPL-3.0-or-later
  min_ansible_version: "2.15"
