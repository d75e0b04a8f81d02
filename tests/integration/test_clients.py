"""What the report prints and writes, through real Ansible, and used by real clients on real llama-servers."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._contracts.keys import key_tag
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._server.client import Server
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._server.probe import probe
from lab import models, prometheus
from lab.common import PROJECT, sh
from unit.states import ENDPOINT

pytestmark = pytest.mark.parametrize("build", ["current"])
KEY = 'it\'s a "s3cret" $HOME `id` \\ !'
ALIAS = 'o\'dd "name" $HOME `id` ü!'
# These servers run on no lab host, so this action takes the place of the read and the plan.
PLANNED = """
from ansible.plugins.action import ActionBase
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._ansible import run, variables
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._plan import endpoints, outcome, result

class ActionModule(ActionBase):
    def run(self, tmp=None, task_vars=None):
        host, (endpoint, probe) = variables.plain([task_vars["inventory_hostname"], task_vars["read"]])
        instance = result.InstancePlan(endpoints.Service([endpoints.Endpoint(*endpoint)]), probe)
        run.NODE_PLANS[host] = result.NodePlan("127.0.0.1", instances={"default": instance})
        run.PROGRESS[host] = outcome.Progress()
        return {}
"""
ASK = """
import openai
client = openai.OpenAI()
model = client.models.list().data[0].id
print(client.chat.completions.create(model=model, messages=[{"role": "user", "content": "a"}], max_tokens=4).model)
"""
ASK_ANTHROPIC = """
import anthropic, sys
messages = [{"role": "user", "content": "a"}]
print(anthropic.Anthropic().messages.create(model=sys.argv[1], messages=messages, max_tokens=4).usage.output_tokens)
"""


@pytest.fixture
def start_node(start_server, tmp_path):
    """Start a server, and return its host's variables as they are when a run reaches the report."""

    def start(alias, key, *flags, certificate=None, name=None):
        (tmp_path / "key").write_text(key)
        model = models.tiny() / "tiny-F16.gguf"
        running = start_server("-m", model, "-c", 512, "-a", alias, "--api-key-file", tmp_path / "key", *flags)
        server = Server(f"{'https' if certificate else 'http'}://{running.url}", api_key=key, validate_certs=False)
        endpoint = ENDPOINT._replace(alias=alias, host="127.0.0.1", port=running.port, tls=bool(certificate))
        endpoint = endpoint._replace(key_tags=[key_tag(key)])
        return {
            "ansible_host": "127.0.0.1",
            "llama_model": str(model),
            "llama_api_key": {name: key} if name else key,
            "llama_client_settings": True,
            "read": [endpoint, probe(server, tokens=2)],
        }

    return start


def report(folder, hosts, *flags):
    (folder / "action_plugins").mkdir(exist_ok=True)
    (folder / "action_plugins/planned.py").write_text(PLANNED)
    tasks = [{"planned": {}}, {"llamafleet.llamacpp._report": {}, "run_once": True}]
    play = {"hosts": "all", "connection": "local", "gather_facts": False, "tasks": tasks}
    (folder / "play.yml").write_text(json.dumps([play]))
    (folder / "hosts.json").write_text(json.dumps({"llama_nodes": {"hosts": hosts}}))
    program = Path(sys.executable).with_name("ansible-playbook")
    output = sh(program, folder / "play.yml", "-i", folder / "hosts.json", *flags, cwd=PROJECT, input="")
    assert "changed=0" in output and "s3cret" not in output
    return output


def shell(script, **environment):
    return sh("bash", "-ec", script, env={"PATH": os.defpath, **environment}, timeout=120)


def line(output, start):
    return next(each for each in output.splitlines() if each.startswith(start))


def test_the_curl_line_alone_gets_embeddings(start_node, tmp_path):
    node = start_node(ALIAS, KEY, "--embeddings", "--pooling", "mean")
    output = report(tmp_path, {"one": {**node, "llama_client_settings": False}})
    assert json.loads(shell(line(output, "curl "), OPENAI_API_KEY=KEY))["data"][0]["embedding"]
    assert not (tmp_path / "output").exists()


def test_real_clients_use_the_files(start_node, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=lab -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-keyout", key, "-out", certificate], check=True)
    tls = ("--ssl-key-file", key, "--ssl-cert-file", certificate)
    hosts = {"one": start_node(ALIAS, KEY), "two": start_node("other", "s3cret-2", *tls, certificate=certificate)}
    folder = tmp_path / "output"

    assert "curl " not in report(tmp_path, hosts, "--check")
    assert not folder.exists()

    output = report(tmp_path, hosts)
    source = line(output, "Key:").removeprefix("Key:")
    assert json.loads(shell(f"{source}\n{line(output, 'curl ')}"))["usage"]["completion_tokens"] > 0
    assert shell(f"{source}\n{shlex.join([sys.executable, '-c', ASK])}") == ALIAS

    sh("git", "init", "-q", tmp_path)
    untracked = sh("git", "ls-files", "--others", "--exclude-standard", cwd=folder).splitlines()
    assert "opencode.json" in untracked
    assert [name for name in untracked if "s3cret" in (folder / name).read_text()] == []

    config = folder / "prometheus.yml"
    assert "SUCCESS" in prometheus.check(config)
    assert [job["scheme"] for job in yaml.safe_load(config.read_text())["scrape_configs"]] == ["http", "https"]
    with prometheus.running(config, {"SSL_CERT_FILE": str(certificate)}) as url:
        assert prometheus.health(url) == {("one", "default"): "up", ("two", "default"): "up"}

    written = {path: path.stat().st_mtime_ns for path in folder.iterdir()}
    output = report(tmp_path, hosts, "--limit", "two")
    assert {path: path.stat().st_mtime_ns for path in folder.iterdir()} == written
    assert "llama_api_key of two" in line(output, "Key:")  # the env file holds the other node's


def test_a_person_uses_their_folder_somewhere_else(start_node, tmp_path):
    hosts = {"one": start_node(ALIAS, KEY, name="alice"), "two": start_node("other", "s3cret-2", name="bob")}
    output, folder = report(tmp_path, hosts), tmp_path / "output"
    assert line(output, "Key:").endswith("named-keys/NAME/openai.env  # NAME is one of: alice")
    assert not (folder / "openai.env").exists()

    handed = shutil.copytree(folder / "named-keys/alice", tmp_path / "laptop")
    assert "s3cret-2" not in "".join(path.read_text() for path in handed.iterdir())
    assert shell(f". {handed}/openai.env\n{shlex.join([sys.executable, '-c', ASK])}") == ALIAS
    assert int(shell(f". {handed}/anthropic.env\n{shlex.join([sys.executable, '-c', ASK_ANTHROPIC, ALIAS])}")) > 0
    with prometheus.running(folder / "prometheus.yml") as url:
        assert set(prometheus.health(url).values()) == {"up"}

    report(tmp_path, {"one": hosts["one"]})
    assert [path.name for path in (folder / "named-keys").iterdir() if path.is_dir()] == ["alice"]
