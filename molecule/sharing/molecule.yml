---
# One download and one compile for a fleet, and what happens when neighbours or origins are out of reach.
scenario:
  test_sequence: [destroy, create, converge, verify first, verify, destroy]
