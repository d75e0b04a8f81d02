import json
import subprocess

import pytest

import lab
from lab.fleet import KEY, Node


@pytest.fixture
def node(fleet):
    return Node("lab-spare")


def test_all_mistakes_are_reported_together_before_any_change(fleet, node):
    started = node.start
    mistakes = {
        "ctx_sise": 4096,
        "port": "http",
        "runtime": "podman",
        "args": "--mcp_servers_json {}",
        "model": "lab/no",
    }
    fleet.run(node.name, **mistakes).failed(
        "Did you mean llama_ctx_size?",
        "llama_port is",
        "native, docker",
        "llama_allow_tools",
        "lab/no",
        "still serving",
    )
    assert node.start == started


def test_values_as_a_survey_gives_them(fleet, node):
    answers = {
        "port": "8080",
        "runtime": "Native",
        "ctx_size": "1K",
        "flash_attn": "on",
        "web_ui": "false",
        "alias": "",
    }
    fleet.run(node.name, parallel="2", **answers).succeeded()
    assert node.request("/props")[1]["default_generation_settings"]["n_ctx"] == 1024
    assert (node.value_of("--flash-attn"), node.model) == ("on", "tiny")
    assert "--no-webui" in node.arguments


def test_users_text_stays_text(fleet, node):
    awkward = "a 'b' \"c\" $(touch /tmp/run) %h ${HOME} \\ ; {x}"
    kwargs = {"note": f"{awkward}\nline two"}
    key = f"{awkward}, and more"
    settings = {"alias": awkward, "args": {"chat-template-kwargs": kwargs}, "env": {"NOTE": kwargs["note"]}}
    run = fleet.run(node.name, "-vvv", "--diff", api_key=[KEY, key], data_dir="/srv/my 'data' $x %h", **settings)
    assert KEY not in run.succeeded().output
    assert node.model == awkward
    assert node.answers(key=key)
    assert json.loads(node.value_of("--chat-template-kwargs")) == kwargs
    assert f"NOTE={kwargs['note']}\0" in node.sh(f"cat /proc/{node.show('MainPID')}/environ; echo end")
    assert node.sh("find /tmp -name run") == ""


def test_a_fresh_key_would_lock_clients_out(fleet, node):
    fleet.run(node.name, api_key="fresh-key").failed("llama_replace_keys")
    assert node.answers()
    fleet.run(node.name, api_key="fresh-key", replace_keys="yes").succeeded()
    assert node.answers(key="fresh-key")
    assert not node.answers()
    fleet.run(node.name, api_key=["fresh-key", KEY]).succeeded()


@pytest.mark.slow
def test_tls(fleet, node, tmp_path):
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=node.example"]
    subprocess.run([*request, "-out", cert, "-keyout", key], check=True, capture_output=True)
    run = fleet.run(node.name, "-vvv", tls_cert=str(cert), tls_key=key.read_text()).succeeded()
    assert node.answers(tls=cert)
    assert key.read_text().splitlines()[1] not in run.output
    fleet.run(node.name).succeeded()


@pytest.mark.slow
def test_a_removed_package_and_a_new_group_are_found_and_apts_lock_is_waited_for(fleet, node):
    hold = "import fcntl, time; f = open('/var/lib/dpkg/lock-frontend', 'w'); fcntl.lockf(f, 2); time.sleep(8)"
    node.sh("dpkg --remove libgomp1 && groupadd --system render")
    node.sh(f'systemd-run python3 -c "{hold}"')
    assert "install libgomp1" in fleet.run(node.name).succeeded().text
    assert lab.control.requests(service="apt")
    assert "render" in node.sh("id -nG llamafleet")


def test_the_public_modules(fleet, node):
    fleet.run(node.name, playbook="molecule/default/modules.yml").succeeded()


def test_hosts_that_are_not_nodes_are_left_alone(fleet):
    run = fleet.run("all", hosts="lab-sp*").succeeded()
    assert "lab-spare answering" in run.text
    assert "lab-docker" not in run.output
    fleet.run("all", hosts="nobody").failed("jetsons or llama_nodes")
