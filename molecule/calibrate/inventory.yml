---
llama_nodes:
  hosts:
    lab-a:
    lab-b:
llama_gateway:
  hosts:
    lab-gate:
