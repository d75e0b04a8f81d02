---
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

- name: Create the project
  awx.awx.project:
    name: "{{ _awx_project }}"
    organization: "{{ _awx_organization }}"
    scm_type: git
    scm_url: "{{ awx_project_url }}"
    scm_branch: "{{ awx_project_branch | default(omit) }}"
    credential: "{{ awx_project_credential | default(omit) }}"
    default_environment: "{{ awx_execution_environment | default(omit) }}"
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
    inventory: "{{ awx_inventory }}"
    credentials: "{{ _awx_credentials }}"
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

- name: Create the workflow's steps, in reverse order because each refers to the next
  awx.awx.workflow_job_template_node:
    workflow_job_template: "{{ _awx_workflow.name }}"
    organization: "{{ _awx_organization }}"
    identifier: "{{ item.identifier }}"
    unified_job_template: "{{ item.unified_job_template | default(omit) }}"
    lookup_organization: "{{ _awx_organization }}"
    approval_node: "{{ item.approval_node | default(omit) }}"
    success_nodes: "{{ item.success_nodes | default(omit) }}"
  loop: "{{ _awx_workflow.steps | reverse | list }}"
  loop_control:
    label: "{{ item.identifier }}"
