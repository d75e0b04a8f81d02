---
llama_nodes:
  hosts:
    lab-a:
    lab-b:
      lab_docker: true
llama_gateway:
  hosts:
    lab-gate:
