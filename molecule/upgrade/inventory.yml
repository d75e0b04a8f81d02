---
# The tests boot these hosts, and write an inventory in the words of each release.
llama_nodes:
  hosts:
    lab-up-a:
    lab-up-b:
    lab-up-w:
