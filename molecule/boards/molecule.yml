---
# The README's inventory on stand-ins for an Orin Nano and a DGX Spark. The tests boot their own hosts.
scenario:
  test_sequence: [destroy, verify, destroy]
