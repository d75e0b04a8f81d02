---
# Two nodes behind a gateway on its own host: changes that fail or are refused, as its clients see them.
scenario:
  test_sequence: [destroy, create, converge, idempotence, verify, destroy]
