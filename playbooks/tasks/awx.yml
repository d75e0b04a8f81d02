---
- name: Look up the organization
  ansible.builtin.set_fact:
    _awx_organization_id: >-
      {{ query('awx.awx.controller_api', 'organizations', query_params={'name': _awx_organization})
         | map(attribute='id') | first | default(_awx_organization | int) }}

# The modules would look for these names in every organization. They take an ID or a named URL too.
- name: Look up the inventory and the credentials in the organization, or else among those that belong to none
  ansible.builtin.set_fact:
    _awx_ids: >-
      {{ query('awx.awx.controller_api', _awx_route, return_ids=true,
               query_params={'name': item.1, 'organization': _awx_organization_id})
         or query('awx.awx.controller_api', _awx_route, return_all=true, query_params={'name': item.1})
            | selectattr('organization', 'none') | map(attribute='id') | map('string') | list
         or [item.1 | string] | select('search', '^[0-9]+$|[+][+]') | list }}
  vars:
    _awx_route: "{{ 'inventories' if item.0 == 'awx_inventory' else 'credentials' }}"
  loop: >-
    {{ [['awx_inventory', awx_inventory]]
       + ['awx_credentials'] | product(_awx_credentials) | map('list') | list
       + ([['awx_project_credential', awx_project_credential]] if awx_project_credential | default('') else []) }}
  register: _awx_found

- name: Check that each name stands for one object
  ansible.builtin.assert:
    that: item.1 | length == 1
    quiet: true
    fail_msg: >-
      {{ item.0.0 }} names {{ item.0.1 }}, and the organization {{ _awx_organization }} has
      {{ 'several of that name, with the IDs ' ~ item.1 | join(', ') if item.1 else 'none that this login can see' }}.
      Check the name and awx_organization, or give an ID in place of the name.
  loop: >-
    {{ _awx_found.results | map(attribute='item')
       | zip(_awx_found.results | map(attribute='ansible_facts._awx_ids')) | map('list') | list }}
  loop_control:
    label: "{{ item.0.1 }}"

- name: Note the IDs
  ansible.builtin.set_fact:
    _awx_ids_of: >-
      {{ _awx_ids_of | default({})
         | combine({item.0: item.1 | map(attribute='ansible_facts._awx_ids') | flatten}) }}
  loop: "{{ _awx_found.results | groupby('item.0') | map('list') | list }}"
  loop_control:
    label: "{{ item.0 }}"

- name: Create the credential types
  awx.awx.credential_type:
    name: "{{ item.name }}"
    description: "{{ item.description }}"
    kind: cloud
    inputs: "{{ item.inputs }}"
    injectors: "{{ item.injectors }}"
  loop: "{{ _awx_credential_types }}"
  loop_control:
    label: "{{ item.name }}"
  register: _awx_types
  failed_when: _awx_types is failed and 'HTTP 403' not in _awx_types.msg | default('')

- name: Check that this login was allowed to
  ansible.builtin.assert:
    that: _awx_types.results | map(attribute='msg', default='') | select('search', 'HTTP 403') | list == []
    quiet: true
    fail_msg: >-
      Only a superuser of AWX may create or change credential types. Run this playbook once with a superuser's token.
      After that, the token of an admin of the organization is enough.

- name: Create the project, and bring it up to date
  awx.awx.project:
    name: "{{ _awx_project }}"
    organization: "{{ _awx_organization }}"
    scm_type: git
    scm_url: "{{ awx_project_url }}"
    scm_branch: "{{ awx_project_branch | default(omit) }}"
    credential: "{{ _awx_ids_of.awx_project_credential.0 | default(omit) }}"
    default_environment: "{{ awx_execution_environment | default(omit) }}"  # its name is unique in all of AWX
    scm_update_on_launch: true  # or jobs would not see a lock file that is committed later
    update_project: true  # by itself, AWX fetches only for a new address or branch
    wait: true  # a job template is refused until AWX has seen its playbook

- name: Create the job templates
  awx.awx.job_template:
    name: "{{ item.name }}"
    description: "{{ item.description }}"
    organization: "{{ _awx_organization }}"
    project: "{{ _awx_project }}"
    playbook: "{{ item.playbook }}"
    job_type: "{{ item.job_type }}"
    diff_mode: "{{ item.job_type == 'check' }}"
    inventory: "{{ _awx_ids_of.awx_inventory.0 }}"
    credentials: "{{ _awx_ids_of.awx_credentials | default([]) }}"
    ask_limit_on_launch: true
    survey_enabled: true
    survey_spec:
      name: ""
      description: ""
      spec: "{{ item.survey }}"
  loop: "{{ _awx_job_templates }}"
  loop_control:
    label: "{{ item.name }}"

- name: Create the workflow
  awx.awx.workflow_job_template:
    name: "{{ _awx_workflow.name }}"
    description: "{{ _awx_workflow.description }}"
    organization: "{{ _awx_organization }}"
    ask_limit_on_launch: true
    survey_enabled: true
    survey_spec:
      name: ""
      description: ""
      spec: "{{ _awx_workflow.survey }}"

- name: Create the workflow's steps
  awx.awx.workflow_job_template_node:
    workflow_job_template: "{{ _awx_workflow.name }}"
    organization: "{{ _awx_organization }}"
    identifier: "{{ item.identifier }}"
    unified_job_template: "{{ item.unified_job_template | default(omit) }}"
    lookup_organization: "{{ _awx_organization }}"
    approval_node: "{{ item.approval_node | default(omit) }}"
  loop: "{{ _awx_workflow.steps }}"
  loop_control:
    label: "{{ item.identifier }}"

# Given approval_node too, the module would link the approval's template, and AWX has no route for that.
- name: Link each step to the next
  awx.awx.workflow_job_template_node:
    workflow_job_template: "{{ _awx_workflow.name }}"
    organization: "{{ _awx_organization }}"
    identifier: "{{ item.identifier }}"
    success_nodes: "{{ item.success_nodes }}"
  loop: "{{ _awx_workflow.steps | selectattr('success_nodes', 'defined') | list }}"
  loop_control:
    label: "{{ item.identifier }}"
