---
# Only for Molecule, which removes these hosts. The playbooks get their inventory from the README.
all:
  hosts:
    lab-orin-01:
    lab-orin-02:
    lab-spark:
