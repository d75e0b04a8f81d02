---
galaxy_info:
  author: The llamafleet maintainers
  description: Put a gateway in front of the fleet, as one OpenAI-compatible URL
  license: GPL-3.0-or-later
  min_ansible_version: "2.15"
