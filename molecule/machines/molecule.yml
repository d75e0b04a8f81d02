---
# First runs on machines with broken apt sources, an unfinished package, a proxy, or only IPv6 between them.
scenario:
  test_sequence: [destroy, create, verify, destroy]
