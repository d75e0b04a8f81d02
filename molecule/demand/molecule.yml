---
# More models than a node holds, loaded on demand.
scenario:
  test_sequence: [destroy, create, verify, destroy]
