---
llama_nodes:
  hosts:
    lab-head:
    lab-worker:
llama_gateway:
  hosts:
    lab-gate:
