---
# One model that is larger than any node, on a head and a worker.
scenario:
  test_sequence: [destroy, create, verify, destroy]
