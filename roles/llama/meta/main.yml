---
galaxy_info:
  author: The llamafleet maintainers
  description: Read the hosts and plan the work for the fleet
  license: GPL-3.0-or-later
  min_ansible_version: "2.15"
