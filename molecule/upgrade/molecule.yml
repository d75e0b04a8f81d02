---
# Today's code takes over a fleet that a released version has deployed.
# The tests boot the hosts and deploy, because each release needs fresh ones.
scenario:
  test_sequence: [destroy, verify, destroy]
