---
# What all scenarios share. Each brings an inventory.yml and its tests.
prerun: false
ansible:
  env:
    ANSIBLE_COLLECTIONS_PATH: ${MOLECULE_PROJECT_DIRECTORY}/collections
    ANSIBLE_INJECT_FACT_VARS: "false"
    ANSIBLE_PIPELINING: "true"
    ANSIBLE_DISPLAY_SKIPPED_HOSTS: "false"
    ANSIBLE_PYTHON_INTERPRETER: auto_silent
  cfg:
    defaults:
      internal_poll_interval: 0.01
  executor:
    args:
      ansible_playbook:
        - --inventory=${MOLECULE_PROJECT_DIRECTORY}/molecule/shared/tiny.yml
        - --inventory=${MOLECULE_SCENARIO_DIRECTORY}/inventory.yml
        - --inventory=${LLAMAFLEET_LAB_CACHE:-/var/cache/llamafleet-lab}/inventory${LLAMAFLEET_LAB_LANE}.yml
  playbooks:
    create: ${MOLECULE_PROJECT_DIRECTORY}/molecule/shared/create.yml
    converge: ${MOLECULE_PROJECT_DIRECTORY}/site.yml
    destroy: ${MOLECULE_PROJECT_DIRECTORY}/molecule/shared/destroy.yml
verifier:
  name: testinfra
  options:
    connection: ssh
    sudo: true
    ssh-config: ${LLAMAFLEET_LAB_CACHE:-/var/cache/llamafleet-lab}/ssh_config${LLAMAFLEET_LAB_LANE}
    tb: short
    durations: "0"
    durations-min: "5"
scenario:
  test_sequence: [destroy, create, converge, verify, destroy]
