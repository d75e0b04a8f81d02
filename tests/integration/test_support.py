"""support.yml under real Ansible. One host refuses SSH, and the other is this machine, which is only read."""

import json
import subprocess
import sys

import yaml

from lab.common import PROJECT
from lab.fleet import Run, ansible_environment
from lab.gateway import free_port


def test_hosts_that_cannot_be_served_from_still_give_a_file(tmp_path):
    hosts = {
        "zq-lost": {"ansible_host": "127.0.0.1", "ansible_port": free_port(), "ansible_user": "zqadmin"},
        "zq-here": {"ansible_connection": "local", "ansible_python_interpreter": sys.executable},
    }
    settings = {
        "llama_model": "/zq/m.gguf",
        "llama_api_key": {"zqalice": "zqkey"},
        "llama_port": "{{ no_port }}",
    }
    groups = {
        "llama_nodes": {"hosts": hosts, "vars": {**settings, "ansible_become": False}},
        "llama_gateway": {"hosts": {"zq-lost": None}},
    }
    (tmp_path / "hosts.yml").write_text(yaml.safe_dump(groups, sort_keys=False))
    done = subprocess.run(
        ["ansible-playbook", "support.yml", "-i", tmp_path / "hosts.yml"],
        cwd=PROJECT,
        env=ansible_environment(),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        check=False,
    )
    run = Run(done.returncode, done.stdout + done.stderr).succeeded()
    assert (run.changed, "zq-lost is called host-1. It could not be read in full." in run.text) == (0, True)
    (saved,) = (tmp_path / "output").iterdir()
    assert (saved.name, "zq" in saved.read_text()) == ("support.json", False)
    document = json.loads(saved.read_text())
    lost, here = document["hosts"]
    assert lost["servers"][0]["problem"] == "It cannot be reached: Connection refused."
    assert lost["settings"] == {"llama_model": "/private/m.gguf", "llama_api_key": "<left out>"}
    assert lost["mistakes"][0].startswith("llama_port cannot be evaluated")
    assert here["kernel"]
    assert document["controller"]["collection"] == yaml.safe_load((PROJECT / "galaxy.yml").read_text())["version"]
