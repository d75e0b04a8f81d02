---
# calibrate.yml on a real model.
scenario:
  test_sequence: [destroy, create, verify, destroy]
