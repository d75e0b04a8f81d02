"""playbooks/awx.yml with the real awx.awx modules, against a store that stands in for AWX's API."""

import os
import subprocess

import pytest

from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._settings.role_data import OPTIONS
from lab import awx, tools
from lab.common import PROJECT, sh
from lab.fleet import Run
from unit import nodes

SETTINGS = ["-e", "awx_project_url=https://git.example/fleet.git awx_inventory=Jetsons awx_credentials='SSH, Key'"]
SURVEYS = {each["name"]: each["survey"] for each in [*awx.DATA["_awx_job_templates"], awx.DATA["_awx_workflow"]]}


def apply(store, *settings):
    with awx.api(store) as url:
        environment = {"CONTROLLER_HOST": url, "CONTROLLER_OAUTH_TOKEN": "token", "no_proxy": "127.0.0.1"}
        environment |= {"ANSIBLE_COLLECTIONS_PATH": str(tools.awx_collection()), "PATH": os.environ["PATH"]}
        done = subprocess.run(
            ["ansible-playbook", "awx.yml", *settings],
            cwd=PROJECT,
            env={**environment, "LC_ALL": "C.UTF-8"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            check=False,
        )
    return Run(done.returncode, done.stdout + done.stderr)


@pytest.fixture(scope="module")
def store():
    made = awx.Store()
    organization = made.add("organizations", name="Default")["id"]
    for kind, name in (("inventories", "Jetsons"), ("credentials", "SSH"), ("credentials", "Key")):
        made.add(kind, name=name, organization=organization)
    run = apply(made, *SETTINGS)
    assert run.status == 0, run.output
    return made


def test_every_template_has_its_playbook_survey_and_credentials(store):
    templates = store.find("job_templates")
    assert [each["name"].removeprefix("llamafleet ") for each in templates if each["job_type"] == "run"] == [
        "deploy", "status", "benchmark", "roll back", "uninstall",
    ]  # fmt: skip
    for template in templates:
        assert (PROJECT / template["playbook"]).is_file()
        assert store.objects[template["project"]]["scm_url"] == "https://git.example/fleet.git"
        assert template["survey"]["spec"] == SURVEYS[template["name"]]
        assert sorted(each["name"] for each in store.links[template["id"], "credentials"]) == ["Key", "SSH"]


def test_the_injectors_reach_awx_unevaluated(store):
    assert [each["injectors"] for each in store.find("credential_types")] == [
        {"extra_vars": {"llama_api_key": "{{ api_key }}"}},
        {"env": {"HF_TOKEN": "{{ token }}"}},
    ]


def test_the_workflow_is_plan_approval_deploy_status(store):
    steps = store.find("workflow_job_template_nodes", identifier="plan")
    for _ in range(3):
        steps += store.links[steps[-1]["id"], "success_nodes"]
    names = [store.objects[step["unified_job_template"]]["name"] for step in steps]
    assert names == ["llamafleet plan", "Deploy this plan?", "llamafleet deploy", "llamafleet status"]


def test_a_second_run_changes_nothing(store):
    run = apply(store, *SETTINGS)
    assert (run.status, run.changed) == (0, 0), run.output


def test_missing_settings_are_named():
    apply(awx.Store()).failed("Set awx_project_url")


@pytest.mark.parametrize("name", SURVEYS)
def test_a_survey_asks_for_settings_and_overrides_none_by_default(name):
    variables = [question["variable"] for question in SURVEYS[name]]
    assert len(variables) == len(set(variables)) > 0
    for question in SURVEYS[name]:
        assert question["question_name"]
        assert question["required"] is False
        assert "default" not in question
        assert question["type"] == ("multiplechoice" if OPTIONS[question["variable"]]["type"] == "bool" else "text")
        assert [nodes.problems({question["variable"]: x}) for x in question.get("choices", [])] in ([], [[], []])


def test_the_execution_environment_is_one_that_ansible_builder_takes(tmp_path):
    sh("ansible-builder", "create", "--file", PROJECT / "execution-environment.yml", "--context", tmp_path)
    assert "ansible-core>=2.19,<2.20" in next(tmp_path.glob("*erfile")).read_text()
