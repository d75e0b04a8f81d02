---
llama_nodes:
  hosts:
    lab-n1:
      lab_memory: 4g
    lab-n2:
    lab-d1:
      lab_docker: true
    lab-d2:
      lab_docker: true
