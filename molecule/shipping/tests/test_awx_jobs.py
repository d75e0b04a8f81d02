"""Every job template but those of bundle and usage, through ansible-runner, as a login whose sudo wants a password."""

import json
import subprocess

import pytest

import lab
from lab import awx, inventory
from lab.common import sh
from lab.fleet import KEY, Node

PASSWORD = "sudo pass'word"
NEW_KEY = "awx-{{ key }}-0123456789"
CREDENTIALS = {
    "llamafleet API key": {"api_key": f"{NEW_KEY}\n{KEY}\n"},
    "llamafleet Hub token": {"token": lab.HUB_TOKEN},
}


@pytest.fixture(scope="module")
def nodes():
    both = [Node("lab-p"), Node("lab-q")]
    for node in both:
        lab.run(node.name, "chpasswd", input=f"nvidia:{PASSWORD}\n")
        node.write("/etc/sudoers.d/z-password", "nvidia ALL=(ALL) PASSWD: ALL\n", "440")
    yield both
    for node in both:
        node.sh("rm /etc/sudoers.d/z-password")


@pytest.fixture
def launch(fleet, nodes, tmp_path):
    sources = [f"--inventory={path}" for path in [*fleet.inventories, inventory.PATH]]
    listed = json.loads(sh("ansible-inventory", "--list", *sources, stdin=subprocess.DEVNULL))
    for variables in listed["_meta"]["hostvars"].values():
        del variables["llama_api_key"]
    listed["_meta"]["hostvars"]["lab-q"]["llama_ctx_size"] = 768

    def run(name, artifacts=None, **answers):
        answers = {f"llama_{key}": value for key, value in answers.items()}
        job = awx.launch(f"llamafleet {name}", tmp_path / "job", listed, answers, CREDENTIALS, PASSWORD, artifacts)
        assert not [secret for secret in (NEW_KEY, KEY, lab.HUB_TOKEN, PASSWORD) if secret in job.events]
        assert job.succeeded().warnings == []
        return job

    return run


def test_a_login_without_its_sudo_password_is_told_so(fleet, nodes):
    fleet.run("lab-p").failed("Missing sudo password")


def test_the_workflow_and_then_every_other_template(launch, nodes):
    answers = {"model": "lab/tiny-gated-GGUF", "serial": "100%", "verify": "no"}
    starts = [node.start for node in nodes]
    plan = launch("plan", **answers)
    steps = plan.artifacts["llamafleet_fleet"]["steps"]
    assert "fetch lab/tiny-gated-GGUF" in " ".join(steps["lab-p"])
    assert "copy lab/tiny-gated-GGUF from lab-p" in " ".join(steps["lab-q"])
    assert [node.start for node in nodes] == starts

    # In a workflow, a job's artifacts are the next one's extra vars.
    deploy = launch("deploy", plan.artifacts, **answers)
    result = deploy.artifacts["llamafleet_fleet"]
    assert [(row["state"], row["context"]) for row in result["instances"]] == [("answering", x) for x in ("512", "768")]
    assert result["urls"] == {"tiny-gated": "http://lab-p:8080/v1"}
    assert all(node.answers(key=NEW_KEY) for node in nodes)

    status = launch("status", deploy.artifacts).artifacts["llamafleet_status"]
    assert [(node["name"], node["healthy"]) for node in status] == [("lab-p", True), ("lab-q", True)]

    (figures,) = launch("benchmark", hosts="lab-q").artifacts["llamafleet_bench"]
    assert figures["measurement"]["median"]["generated_tokens_per_second"] > 0

    (described,) = launch("support", hosts="lab-q").artifacts["llamafleet_support"]["hosts"]
    assert (described["name"], described["servers"][0]["context"]) == ("host-1", 768)

    assert list(launch("roll back").artifacts["llamafleet_fleet"]["urls"]) == ["tiny"]
    assert [node.model for node in nodes] == ["tiny", "tiny"]

    assert "lab/tiny-GGUF:F16" in launch("lock").artifacts["llamafleet_lock"]
    trials = launch("calibrate", hosts="lab-q", allow_downtime="yes", calibrate_minutes="1")
    assert len(trials.artifacts["llamafleet_calibrations"]) == 1

    launch("uninstall", remove_models="yes")
    assert [node.sh("ls /var/lib/llamafleet || true") for node in nodes] == ["", ""]
