---
# An emulated arm64 machine, with a kernel of its own: true power cuts, cgroup v2 and the OOM killer.
scenario:
  test_sequence: [destroy, create, verify, destroy]
