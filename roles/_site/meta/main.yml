---
galaxy_info:
  author: The llamafleet maintainers
  description: Private first steps of site.yml
  license: GPL-3.0-or-later
  min_ansible_version: "2.15"
