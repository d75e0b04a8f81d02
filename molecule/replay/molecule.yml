---
# Some of the simulation's histories, on real hosts. They must end as they do there.
scenario:
  test_sequence: [destroy, create, verify, destroy]
