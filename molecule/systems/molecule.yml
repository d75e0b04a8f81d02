---
# Older and newer releases of Debian, with their own systemd, Python and HAProxy. The tests run the playbook themselves.
scenario:
  test_sequence: [destroy, create, verify, destroy]
