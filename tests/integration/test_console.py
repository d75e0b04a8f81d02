"""The callback of the clone's ansible.cfg, under real Ansible, with plays that stand where the collection's do."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from ansible_collections.llamafleet.llamacpp.plugins.callback import _console
from lab import tools
from lab.common import PROJECT
from lab.fleet import Run, ansible_environment

WARNS = """
from ansible.module_utils.basic import AnsibleModule

module = AnsibleModule({})
module.warn("the disk is slow")
module.exit_json()
"""
PASS = {"name": "Pass", "assert": {"that": True, "quiet": True}}
CHANGE = {**PASS, "name": "Change", "changed_when": True}
FAIL = {"name": "Break", "fail": {"msg": "the cause"}}
OTHER_VERSIONS = [pytest.param(version, marks=pytest.mark.slow) for version in ("2.15", "2.16", "newest")]


def play(name, *tasks, hosts="all"):
    return {"name": name, "hosts": hosts, "gather_facts": False, "tasks": tasks}


@pytest.fixture(params=["current", *OTHER_VERSIONS])
def run(request, tmp_path):
    programs = Path(sys.executable).parent if request.param == "current" else tools.controller(request.param)
    shutil.copy(PROJECT / "ansible.cfg", tmp_path)
    shutil.copytree(PROJECT / "plugins/callback", tmp_path / "plugins/callback")
    linked = tmp_path / "collections/ansible_collections/llamafleet/llamacpp"
    linked.mkdir(parents=True)
    (linked / "plugins").symlink_to(tmp_path / "plugins")
    (tmp_path / "playbooks/library").mkdir(parents=True)
    (tmp_path / "playbooks/library/warns.py").write_text(WARNS)
    (tmp_path / "hosts").write_text(f"a\nb\n[all:vars]\nansible_python_interpreter={sys.executable}\n")

    def run_playbook(name, plays, *flags):
        (tmp_path / "playbooks" / name).write_text(yaml.safe_dump(plays))
        command = [os.fspath(programs / "ansible-playbook"), f"playbooks/{name}", "-i", "hosts", "-c", "local", *flags]
        how = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        done = subprocess.run(command, cwd=tmp_path, env=ansible_environment(), timeout=120, check=False, **how)
        return Run(done.returncode, done.stdout)

    return run_playbook


def before_the_recap(run):
    output = run.output[run.output.index("\nPLAY [") : run.output.index("PLAY RECAP")]
    return [line.rstrip("* ") for line in output.splitlines() if line]


PLAYS = [
    play("Idle", PASS),
    play("Nobody", PASS, hosts="!all"),
    play("Work", {"debug": {"msg": "installing"}, "when": "inventory_hostname == 'b'"}, CHANGE, {"warns": {}}),
    play("Loop", {**CHANGE, "loop": [1, 2], "when": "inventory_hostname == 'a'"}),
]


def test_our_plays_show_only_what_they_say_their_warnings_and_who_changed(run):
    assert before_the_recap(run("site.yml", PLAYS).succeeded()) == [
        "PLAY [Work]",
        "b: installing",
        "[WARNING]: the disk is slow",
        "changed: [a, b]",
        "PLAY [Loop]",
        "changed: [a]",
    ]


@pytest.mark.parametrize("how", [("site.yml", "-v"), ("mine.yml",)], ids=["verbose", "a play of the user's"])
def test_otherwise_every_task_is_shown(run, how):
    text = run(how[0], PLAYS, *how[1:]).succeeded().text
    for phrase in ("PLAY [Idle]", "TASK [Pass]", "ok: [a]", "no hosts matched", "changed: [b]", "(item=2)", "is slow"):
        assert phrase in text


def test_every_playbook_that_has_a_report_is_brief():
    assert {path.stem for path in (PROJECT / "playbooks").glob("*.yml")} - set(_console._BRIEF) == {"awx"}


def test_a_failure_stands_once_under_its_play_and_task(run):
    failed = run("site.yml", [play("Work", PASS, FAIL, hosts="a")]).failed()
    assert before_the_recap(failed)[:2] == ["PLAY [Work]", "TASK [Break]"]
    assert failed.text.count("the cause") == 1


def test_an_ignored_failure_is_left_out_only_where_a_report_repeats_it(run):
    plays = [play("Read", {**FAIL, "ignore_errors": True})]
    assert "the cause" in run("lock.yml", plays).succeeded().text
    assert "the cause" not in run("status.yml", plays).succeeded().text


def test_a_diff_is_followed_by_its_host(run, tmp_path):
    copy = {"name": "Write", "copy": {"content": "new\n", "dest": str(tmp_path / "file")}}
    lines = before_the_recap(run("site.yml", [play("Work", PASS, copy, hosts="a")], "--check", "--diff").succeeded())
    assert (lines[:2], lines[-2:]) == (["PLAY [Work]", "TASK [Write]"], ["+new", "changed: [a]"])
