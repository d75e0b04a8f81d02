---
galaxy_info:
  author: The llamafleet maintainers
  description: Private tasks that the other roles share
  license: GPL-3.0-or-later
  min_ansible_version: "2.15"
