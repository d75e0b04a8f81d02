---
# The README and docs/walkthrough.md, followed block by block. Each page boots its own bare hosts.
scenario:
  test_sequence: [destroy, verify, destroy]
