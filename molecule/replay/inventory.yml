---
# Each history puts these into its own groups.
all:
  hosts:
    lab-a:
    lab-b:
    lab-gate:
