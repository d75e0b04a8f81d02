"""Debian 11 has systemd 247, Python 3.9 and HAProxy 2.2. Debian 13 has 257, 3.13 and 3.0."""

import json
import shlex

import lab
from lab import sparse, tools
from lab.clients import chat, client_of, load
from lab.common import podman
from lab.fleet import Node
from lab.hosts import container

OLD, NEW = HOSTS = ("lab-11", "lab-13")


def contexts():
    return [Node(name).value_of("--ctx-size") for name in HOSTS]


def test_deploy_upgrade_failed_change_and_rollback(fleet):
    fleet.run("all").succeeded()
    assert [lab.run(name, "cut -d. -f1 /etc/debian_version") for name in HOSTS] == ["11", "13"]
    assert fleet.run("all").succeeded().changed == 0
    with load(client_of(NEW), tokens=20, workers=2) as attempts:
        fleet.run("all", ctx_size=768).succeeded()
        assert contexts() == ["768", "768"]
        fleet.run("all", args="--override-kv llama.block_count=int:99").failed("serving again")
        fleet.run("all", playbook="rollback.yml").succeeded()
    assert attempts
    assert [each for each in attempts if each.error] == []
    assert contexts() == ["512", "512"]


def test_the_older_one_is_a_gateway_too(fleet, tmp_path):
    (tmp_path / "more").write_text(f"[llama_gateway]\n{OLD}\n")
    fleet.run("all", f"--inventory={tmp_path / 'more'}").succeeded()
    assert chat(client_of(OLD)).choices
    (tmp_path / "more").write_text("")
    fleet.run("all", f"--inventory={tmp_path / 'more'}").succeeded()
    assert lab.run(OLD, "pgrep -x haproxy; getent passwd llamafleet-router || true") == ""


def test_both_serve_after_a_power_cut(fleet, tmp_path):
    fleet.run("all").succeeded()
    for name in HOSTS:
        lab.power_cut(name)
    for name in HOSTS:
        Node(name).wait_until_it_answers()
    Node(NEW).wait_for("curl -sf localhost:8000/health")
    assert chat(client_of(NEW)).choices
    fleet.run("all", playbook="status.yml", output_dir=str(tmp_path)).succeeded()


def test_opencode_gets_an_answer_through_the_gateway(fleet, tmp_path):
    shape = {"block_count": 1, "embedding_length": 64, "feed_forward_length": 64, "attention.head_count": 1}
    model = sparse.write(tmp_path / "roomy.gguf", "llama", shape | {"context_length": 131072}).name
    settings = {"model": str(tmp_path / model), "alias": "roomy", "ctx_size": 131072}
    fleet.run("all").succeeded()
    fleet.run(NEW, client_settings=True, output_dir=str(tmp_path / "output"), **settings).succeeded()
    # It runs in a host, which has no route out.
    node, config = Node(NEW), tmp_path / "output/opencode.json"
    assert json.loads(config.read_text())["model"] == "llamafleet/roomy"
    node.sh(f"mkdir -p {tmp_path} /srv/project")
    podman("cp", config.parent, f"{container(NEW)}:{config.parent}")
    podman("cp", tools.opencode() / "opencode", f"{container(NEW)}:/usr/local/bin/opencode")
    off = [f"OPENCODE_DISABLE_{x}=1" for x in ("MODELS_FETCH", "AUTOUPDATE", "DEFAULT_PLUGINS", "LSP_DOWNLOAD")]
    command = ["env", f"OPENCODE_CONFIG={config}", *off, "timeout", "300", "opencode", "run", "--format=json", "Hello"]
    events = [
        json.loads(line) for line in node.sh(f"cd /srv/project && {shlex.join(command)} < /dev/null").splitlines()
    ]
    (text,) = (event["part"]["text"] for event in events if event["type"] == "text")
    assert (len(text), text.isalpha()) == (8192, True)  # the model never stops, so this is the limit in our file


def test_uninstall(fleet):
    fleet.run("all").succeeded()
    fleet.run("all", playbook="uninstall.yml", remove_models=True, remove_only_copies=True).succeeded()
    assert [lab.run(name, "find /etc /usr/local /var/lib -path '*llamafleet*'") for name in HOSTS] == ["", ""]
