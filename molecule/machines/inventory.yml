---
# Each test puts its own hosts into groups, so that each is a first run.
all:
  hosts:
    lab-a:
    lab-b:
    lab-c:
