---
# Needs the collection awx.awx, which takes AWX's address and login from the environment.
- name: Create the project, credential types, job templates and workflow in AWX
  hosts: localhost
  connection: local
  gather_facts: false
  become: false
  vars_files:
    - vars/awx.yml
  vars:
    _awx_organization: "{{ awx_organization | default('Default') }}"
    # In -e, a list is text.
    _awx_credentials: >-
      {{ awx_credentials.split(',') | map('trim') | select | list if awx_credentials is string else awx_credentials }}
  tasks:
    - name: Check that the required variables are set
      ansible.builtin.assert:
        that: awx_project_url is defined and awx_inventory is defined and awx_credentials is defined
        quiet: true
        fail_msg: >-
          Set awx_project_url to your copy of this repository, awx_inventory to an inventory in AWX,
          and awx_credentials to the names of the credentials that its jobs need.

    # Included, so that the collection can be checked and published without awx.awx.
    - name: Create the objects in AWX
      ansible.builtin.include_tasks: tasks/awx.yml
