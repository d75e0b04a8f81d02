---
# Each role by itself, the tags of site.yml, and plays of the user's own. The tests start from bare hosts.
scenario:
  test_sequence: [destroy, create, verify, destroy]
