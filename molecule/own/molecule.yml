---
# What people bring: a pasted command, their own files, a lock file, and a bundle for a site with no internet.
scenario:
  test_sequence: [destroy, create, verify, destroy]
