---
- name: Update the gateway
  ignore_unreachable: true  # a gateway that fails stops only the changes that need it, and fails after the report
  block:
    - name: Update the gateway's routes
      ansible.builtin.include_role:
        name: llamafleet.llamacpp.gateway
        tasks_from: route
  rescue:
    - name: Note the failure for the end of the run
      llamafleet.llamacpp._failure:
        note: gateway
