---
# Only for Molecule, which removes these hosts. The playbooks get their inventory from the pages.
all:
  hosts:
    lab-orin-01:
    lab-orin-02:
