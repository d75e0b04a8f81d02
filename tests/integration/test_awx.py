"""playbooks/awx.yml with the real awx.awx modules, against a stand-in for AWX's API."""

import copy
import json
import os
import re
import subprocess
import tempfile
from pathlib import Path

import pytest

from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._settings.role_data import OPTIONS
from lab import awx, tools
from lab.common import PROJECT, sh
from lab.fleet import Run
from unit import nodes

SETTINGS = ["-e", "awx_project_url=https://git.example/fleet.git awx_inventory=Jetsons awx_credentials='SSH, Key'"]
OPTIONAL = ["-e", "awx_project_branch=stable awx_project_credential=Git awx_execution_environment=Fleet"]
SURVEYS = {each["name"]: each["survey"] for each in [*awx.DATA["_awx_job_templates"], awx.DATA["_awx_workflow"]]}


def apply(store, *settings):
    """awx.awx is where ansible-galaxy puts it, beside an installed copy of this collection that must not be used."""
    with awx.api(store) as url, tempfile.TemporaryDirectory() as home:
        installed = Path(home, ".ansible/collections/ansible_collections")
        (installed / "llamafleet/llamacpp").mkdir(parents=True)
        (installed / "awx").symlink_to(tools.awx_collection() / "ansible_collections/awx")
        environment = {"CONTROLLER_HOST": url, "CONTROLLER_OAUTH_TOKEN": "token", "no_proxy": "127.0.0.1"}
        environment |= {"HOME": home, "PATH": os.environ["PATH"]}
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


def shared_awx():
    """Another organization uses all the names that ours does. Key is a user's own, and the image is everyone's."""
    made = awx.Store()
    other, ours = (made.add("organizations", name=name)["id"] for name in ("Other", "Default"))
    for organization in (other, ours):
        inventory = made.add("inventories", name="Jetsons", organization=organization)["id"]
        made.add("credentials", name="Git", kind="scm", organization=organization)
        if organization == other:
            project = made.add("projects", name="llamafleet", organization=other, scm_type="git")["id"]
            theirs = {"organization": other, "project": project, "inventory": inventory, "playbook": "site.yml"}
            made.add("job_templates", name="llamafleet deploy", **theirs)
            made.add("workflow_job_templates", name="llamafleet rollout", organization=other)
    for organization in (other, None, ours):
        made.add("credentials", name="SSH", kind="ssh", organization=organization)
    for organization in (other, None):
        made.add("credentials", name="Key", kind="custom", organization=organization)
    made.add("execution_environments", name="Fleet")
    return made


def own(store, kind):
    return store.find(kind, organization=store.find("organizations", name="Default")[0]["id"])


@pytest.fixture(scope="module")
def store():
    made = shared_awx()
    run = apply(made, *SETTINGS, *OPTIONAL)
    assert run.status == 0, run.output
    return made


def test_every_template_has_its_playbook_survey_and_credentials(store):
    templates = own(store, "job_templates")
    assert [each["name"].removeprefix("llamafleet ") for each in templates if each["job_type"] == "run"] == [
        "deploy", "status", "usage", "benchmark", "support", "calibrate", "lock", "bundle", "roll back", "uninstall",
    ]  # fmt: skip
    for template in templates:
        assert (PROJECT / template["playbook"]).is_file()
        assert store.objects[template["project"]]["scm_url"] == "https://git.example/fleet.git"
        assert template["survey"]["spec"] == SURVEYS[template["name"]]
        assert sorted(each["name"] for each in store.links[template["id"], "credentials"]) == ["Key", "SSH"]


def test_names_are_looked_up_in_the_organization(store):
    (inventory,), (project,), (git, ssh) = (own(store, kind) for kind in ("inventories", "projects", "credentials"))
    (key,) = store.find("credentials", name="Key", organization=None)
    assert project["credential"] == git["id"]
    assert store.objects[project["default_environment"]]["name"] == "Fleet"
    for template in own(store, "job_templates"):
        assert (template["inventory"], template["project"]) == (inventory["id"], project["id"])
        assert {each["id"] for each in store.links[template["id"], "credentials"]} == {ssh["id"], key["id"]}
    (step,) = store.find("workflow_job_template_nodes", identifier="deploy")
    assert store.objects[step["unified_job_template"]] in own(store, "job_templates")
    assert store.objects[step["workflow_job_template"]] in own(store, "workflow_job_templates")


def test_a_name_that_is_missing_or_ambiguous_is_refused_before_any_change():
    store = shared_awx()
    foreign = store.add("inventories", name="Theirs", organization=store.find("organizations", name="Other")[0]["id"])
    ssh = own(store, "credentials")[-1]
    twin = store.add("credentials", name="SSH", kind="vault", organization=ssh["organization"])
    before = json.dumps(store.objects)
    chosen = {"awx_inventory": foreign["name"], "awx_credentials": ["SSH", twin["id"], "SSH++Machine+ssh++Other"]}
    run = apply(store, *SETTINGS, "-e", json.dumps(chosen)).failed(
        "awx_inventory names Theirs, and the organization Default has none",
        f"awx_credentials names SSH, and the organization Default has several of that name, with the IDs {ssh['id']}, ",
    )
    assert set(re.findall(r"awx_credentials names (\S+),", run.text)) == {"SSH"}, "an ID or a named URL is passed on"
    assert json.dumps(store.objects) == before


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
    before = json.dumps([store.objects, list(store.links.values())])
    run = apply(store, *SETTINGS, *OPTIONAL)
    assert (run.status, run.changed) == (0, 0), run.output
    assert json.dumps([store.objects, list(store.links.values())]) == before


def test_a_job_runs_what_was_committed_since(store):
    made = copy.deepcopy(store)
    made.commits.append(made.commits[-1])
    assert {made.revision_at_launch(template) for template in own(made, "job_templates")} == {"2"}


def test_another_run_fetches_the_project_after_a_failed_fetch_and_after_a_new_playbook():
    store = shared_awx()
    store.git_answers = False
    apply(store, *SETTINGS).failed("Project update failed")

    store.git_answers, today = True, store.commits[0]
    store.commits = [[name for name in today if name != "status.yml"]]
    apply(store, *SETTINGS).failed("Playbook not found for project")
    assert [project["scm_revision"] for project in own(store, "projects")] == ["1"]

    store.commits.append(today)
    apply(store, *SETTINGS).succeeded()
    assert "status.yml" in [template["playbook"] for template in own(store, "job_templates")]


def test_an_organizations_admin_is_told_that_the_first_run_needs_a_superuser(store):
    fresh = shared_awx()
    fresh.is_superuser = False
    before = json.dumps(fresh.objects)
    apply(fresh, *SETTINGS).failed("Only a superuser of AWX may create or change credential types")
    assert json.dumps(fresh.objects) == before

    for kind in store.find("credential_types"):
        fresh.add("credential_types", **{key: kind[key] for key in awx.KINDS["credential_types"].fields})
    apply(fresh, *SETTINGS).succeeded()


def test_another_failure_of_a_credential_type_still_stops_the_run(monkeypatch):
    store = shared_awx()
    monkeypatch.setattr(awx, "INPUT_KEYS", {"id", "label"})
    run = apply(store, *SETTINGS).failed("An input lacks a key")
    assert ("superuser" in run.text, own(store, "projects")) == (False, [])


def test_the_stand_in_has_no_links_below_an_approval(store):
    (approval,) = store.find("workflow_approval_templates")
    with pytest.raises(awx.RefusedError) as caught:
        store.answer("GET", f"{approval['url']}success_nodes/", {}, {})
    assert caught.value.status == 404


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


@pytest.mark.parametrize(
    ("variable", "text", "typed"),
    [
        ("llama_ctx_size", "768", 768),
        ("llama_serial", "2", 2),
        ("llama_serial", "1,25%", [1, "25%"]),
        *[(name, "yes", True) for name in ("llama_update_model", "llama_verify", "llama_force", "llama_remove_models")],
        *[(name, "no", False) for name in ("llama_update_model", "llama_verify", "llama_force", "llama_remove_models")],
    ],
)
def test_awx_takes_only_text_and_it_means_what_the_typed_value_does(variable, text, typed):
    questions = [question for survey in SURVEYS.values() for question in survey]
    awx.check_answers(questions, {variable: text})
    with pytest.raises(awx.RefusedError):
        awx.check_answers(questions, {variable: typed})
    assert nodes.settings({variable: text}) == nodes.settings({variable: typed})


def test_the_manuals_launch_is_one_that_awx_takes():
    (body,) = re.findall(r"-d '(.*)'", (PROJECT / "docs/awx.md").read_text())
    answers = json.loads(body)["extra_vars"]
    awx.check_answers(SURVEYS["llamafleet deploy"], answers)
    assert nodes.problems(answers) == []


def test_the_execution_environment_is_one_that_ansible_builder_takes(tmp_path):
    sh("ansible-builder", "create", "--file", PROJECT / "execution-environment.yml", "--context", tmp_path)
    assert "ansible-core>=2.19,<2.20" in next(tmp_path.glob("*erfile")).read_text()
