---
# calibrate.yml on two nodes behind a gateway.
scenario:
  test_sequence: [destroy, create, verify, destroy]
