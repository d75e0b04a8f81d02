---
# What playbooks/awx.yml creates. No question has a default, as that would override every host's own value.
_awx_project: llamafleet

_awx_credential_types:
  - name: llamafleet API key
    description: What clients of the fleet must send. It overrides llama_api_key in the inventory.
    inputs:
      fields:
        - {id: api_key, label: API keys, help_text: One key on each line., type: string, secret: true, multiline: true}
      required: [api_key]
    injectors:
      extra_vars:
        llama_api_key: !unsafe "{{ api_key }}"

  - name: llamafleet Hub token
    description: For gated and private models on Hugging Face. A host's own llama_hf_token overrides it.
    inputs:
      fields:
        - {id: token, label: Token, type: string, secret: true}
      required: [token]
    injectors:
      env:
        HF_TOKEN: !unsafe "{{ token }}"

_awx_questions:
  serial: &serial
    variable: llama_serial
    question_name: Batches
    question_description: How many nodes restart at once, such as 2 or 1,25%. Leave it blank to use the inventory.
    type: text
    required: false
  hosts: &hosts
    variable: llama_hosts
    question_name: Nodes
    question_description: A host pattern. Leave it blank for all the nodes.
    type: text
    required: false
  deploy: &deploy
    - variable: llama_model
      question_name: Model
      question_description: For every node, such as owner/repo:Q4_K_M. Leave it blank to use the inventory.
      type: text
      required: false
    - variable: llama_version
      question_name: llama.cpp version
      question_description: A tag or commit for every node. Leave it blank to use the inventory.
      type: text
      required: false
    - variable: llama_ctx_size
      question_name: Context
      question_description: Tokens for every node, such as 16k, auto or max. Leave it blank to use the inventory.
      type: text
      required: false
    - *serial
    - variable: llama_update_model
      question_name: Move to the model's newest revision
      type: multiplechoice
      choices: ["no", "yes"]
      required: false
    - variable: llama_verify
      question_name: Verify the checksums of engines and models, and repair damaged ones
      type: multiplechoice
      choices: ["no", "yes"]
      required: false
    - variable: llama_force
      question_name: The guard to lift, as a refusal has named it
      type: text
      required: false

_awx_job_templates:
  - name: llamafleet plan
    description: Show what a deploy would build, fetch and restart, and change nothing.
    playbook: site.yml
    job_type: check
    survey: *deploy
  - name: llamafleet deploy
    description: Apply the inventory's settings to the nodes.
    playbook: site.yml
    job_type: run
    survey: *deploy
  - name: llamafleet status
    description: Report problems, and fail if a node is not healthy.
    playbook: status.yml
    job_type: run
    survey: [*hosts]
  - name: llamafleet usage
    description: Report requests, tokens and errors by key, model and day.
    playbook: usage.yml
    job_type: run
    survey:
      - variable: llama_since
        question_name: Days
        question_description: Such as 30d, 2w, today or 2027-01-31. Leave it blank to use the inventory, or else 7 days.
        type: text
        required: false
  - name: llamafleet benchmark
    description: Measure each server, and find those that are slower than identical servers.
    playbook: bench.yml
    job_type: run
    survey: [*hosts]
  - name: llamafleet support
    description: Describe the fleet for a bug report, with no key, name or address. The job's artifact is the file.
    playbook: support.yml
    job_type: run
    survey: [*hosts]
  - name: llamafleet calibrate
    description: Find faster flags on one node of each kind. Add the job's artifact to the project's lock file.
    playbook: calibrate.yml
    job_type: run
    survey:
      - *hosts
      - variable: llama_calibrate_minutes
        question_name: Minutes for each node
        question_description: Its server is stopped for that long. Leave it blank to use the inventory.
        type: text
        required: false
      - variable: llama_allow_downtime
        question_name: Stop a server although no other node serves its model
        type: multiplechoice
        choices: ["no", "yes"]
        required: false
  - name: llamafleet lock
    description: Make the lock file. Commit the job's artifact to the project as llamafleet.lock.
    playbook: lock.yml
    job_type: run
    survey:
      - variable: llama_update_lock
        question_name: Entries to move
        question_description: Their names with commas between them, or all. Leave it blank to add only what is missing.
        type: text
        required: false
  - name: llamafleet bundle
    description: Fill a folder with all that the lock file names.
    playbook: bundle.yml
    job_type: run
    survey:
      - variable: llama_bundle
        question_name: Folder
        question_description: One that AWX mounts into its jobs, or it is lost. Leave it blank to use the inventory.
        type: text
        required: false
  - name: llamafleet roll back
    description: Undo the last deploy that changed a release.
    playbook: rollback.yml
    job_type: run
    survey:
      - *serial
      - variable: llama_undo
        question_name: Servers to take back instead
        question_description: Such as orin-01/default, as a refusal has named them. Leave it blank for the last deploy.
        type: text
        required: false
  - name: llamafleet uninstall
    description: Stop the servers, and remove everything that the collection created.
    playbook: uninstall.yml
    job_type: run
    survey:
      - variable: llama_remove_models
        question_name: Remove the models too
        type: multiplechoice
        choices: ["no", "yes"]
        required: false

_awx_workflow:
  name: llamafleet rollout
  description: Plan, wait for approval, deploy, and check the fleet.
  survey: *deploy
  steps:
    - {identifier: plan, unified_job_template: llamafleet plan, success_nodes: [approval]}
    - identifier: approval
      approval_node:
        name: Deploy this plan?
        description: The output of the plan job lists the changes.
        timeout: 86400
      success_nodes: [deploy]
    - {identifier: deploy, unified_job_template: llamafleet deploy, success_nodes: [status]}
    - {identifier: status, unified_job_template: llamafleet status}
