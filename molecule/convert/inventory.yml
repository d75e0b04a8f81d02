---
llama_nodes:
  hosts:
    lab-small:
    lab-large:
      lab_memory: 4g
      lab_mounts: ["{{ lab_cache }}/wheels"]
  vars:
    llama_convert: true
    llama_serial: 100%
