---
# Faults that hit a serving node, rollouts, and a fleet's later life. The slow tests run in `make test-all`.
scenario:
  test_sequence: [destroy, create, converge, verify first, verify, destroy]
