---
galaxy_info:
  author: The llamafleet maintainers
  description: Install the packages, service account, folders and agent that a node needs
  license: GPL-3.0-or-later
  min_ansible_version: "2.15"
