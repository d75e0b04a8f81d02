import json

import pytest

import lab
from lab.fleet import KEY, Fleet, Node

slow = pytest.mark.slow
# It passes the checks at load, and fails the probe's chat.
REFUSING_TEMPLATE = """
{% for each in messages %}{{ raise_exception('No.') if 'France' in each.content else each.content }}{% endfor %}
"""


@pytest.fixture
def node():
    return Node("lab-1")


@pytest.mark.parametrize(
    ("settings", "told"),
    [
        (
            {"args": "--temprature 0.5"},
            ["no flag --temprature", "Did you mean --temperature?", "Nothing was restarted"],
        ),
        pytest.param({"args": "--defrag-thold 0.1"}, ["no flag --defrag-thold", "llama_args"], marks=slow),
        pytest.param({"args": "--numa everywhere"}, ['argument "--numa"', "Correct llama_args"], marks=slow),
        ({"ctx_size": "16m"}, ["does not fit", "Set llama_ctx_size to", "still serving"]),
        ({"api_key": "", "tls_cert": "-----BEGIN CERTIFICATE-----"}, ["llama_api_key is empty", "Set both"]),
        pytest.param({"tls_cert": "-----BEGIN A-----", "tls_key": "-----BEGIN B-----"}, ["not a pair"], marks=slow),
    ],
    ids=["unknown flag", "removed flag", "bad value", "context", "empty key and half of TLS", "TLS mismatch"],
)
def test_what_can_be_known_is_refused_with_no_restart(fleet, node, stays_up, settings, told):
    with stays_up(node):
        fleet.run(node.name, **settings).failed(*told)


@pytest.mark.parametrize(
    ("settings", "told"),
    [
        ({"args": "-ctv q8_0", "flash_attn": "off"}, ["needs flash attention", "llama_flash_attn=on"]),
        ({"args": "--chat-template-file /srv/refusing.jinja"}, ["did not answer as it should", "llama_args"]),
        pytest.param(
            {"args": {"grammar": "root ::= ("}},
            ["parse grammar", "A grammar or a chat template is not valid"],
            marks=slow,
        ),
        pytest.param(
            {"args": "--spec-type ngram-cache -lcs /srv/endless", "start_timeout": 5},
            ["did not load within llama_start_timeout"],
            marks=slow,
        ),
        pytest.param(
            {"ctx_size": "4k", "parallel": 40, "memory_check": False, "model": "lab/SmolLM2-135M-Instruct-GGUF"},
            ["killed, most likely for lack of memory", "llama_ctx_size"],
            marks=slow,
        ),
        pytest.param({"host": "192.0.2.1"}, ["llama_host is not an address of this node"], marks=slow),
    ],
    ids=["fails at load", "cannot infer", "crashes", "hangs in the load", "killed for memory", "cannot bind"],
)
def test_a_release_that_fails_its_trial_is_undone(fleet, node, stays_up, settings, told):
    node.sh("test -p /srv/endless || mkfifo -m 644 /srv/endless")
    node.write("/srv/refusing.jinja", REFUSING_TEMPLATE)
    with stays_up(node, restarts=True):
        fleet.run(node.name, **settings).failed(*told, "The previous release is serving again")


def test_a_failed_rotation_is_loud(fleet, node, stays_up):
    with stays_up(node, restarts=True):
        bad = {"args": "-ctv q8_0", "flash_attn": "off"}
        fleet.run(node.name, api_key=["new-key", KEY], **bad).failed("THE KEYS DID NOT CHANGE on lab-1")
    assert not node.answers(key="new-key")


@slow
@pytest.mark.parametrize("mistake", [{"port": "http"}, {"args": "--no-such-flag"}])
def test_so_is_one_that_fails_before_the_switch(fleet, node, mistake):
    fleet.run(node.name, api_key=["new-key", KEY], **mistake).failed("THE KEYS DID NOT CHANGE")


@slow
def test_a_key_that_looks_like_a_template_is_not_quoted(fleet, node):
    assert "abcdef" not in fleet.run(node.name, "-vvv", api_key="x{{abcdef}}").failed("!unsafe").output


@slow
def test_a_stranger_that_is_no_service_is_named_and_never_stopped(fleet, node, stays_up):
    pid = node.sh("cd /tmp; setsid python3 -m http.server 8091 >/dev/null 2>&1 </dev/null & echo $!")
    node.wait_for("curl -sf localhost:8091")
    with stays_up(node):
        fleet.run(node.name, port=8091, take_over=True).failed(f"Port 8091 is held by python3 (pid {pid})")
    node.sh(f"kill {pid}")


@pytest.mark.parametrize("rival", ["llama-server", pytest.param("ollama", marks=slow)])
def test_a_service_that_holds_the_port_is_taken_over_only_on_request(fleet, node, stays_up, rival):
    node.sh(f"cp {node.release}/model/* /opt/m.gguf")
    by_hand = f"{node.install_engine_by_hand()} -m /opt/m.gguf -t 1 --host 0.0.0.0 --port 8090 --alias tiny"
    node.start_rival(rival, 8090, by_hand if rival == "llama-server" else None)
    with stays_up(node):
        fleet.run(node.name, port=8090).failed(f"held by {rival}.service", "llama_take_over=true")

    with stays_up(node, restarts=True):
        bad = {"args": "-ctv q8_0", "flash_attn": "off"}
        fleet.run(node.name, port=8090, take_over=True, **bad).failed(f"{rival}.service is running again")
    node.wait_for(f"systemctl is-enabled {rival} && curl -sf localhost:8090/health")

    fleet.run(node.name, port=8090, take_over=True).succeeded()
    assert Node(node.name, port=8090).request("/props", key=None)[0] == 401
    assert node.sh(f"systemctl is-enabled {rival}; systemctl is-active {rival}; true").split() == [
        "disabled",
        "inactive",
    ]
    fleet.run(node.name).succeeded()


def test_a_host_name_that_is_no_pattern_is_refused(node, stays_up, tmp_path):
    hosts = {"lab 1": {"ansible_host": node.name}}
    (tmp_path / "hosts.json").write_text(json.dumps({"llama_nodes": {"hosts": hosts}}))
    with stays_up(node):
        Fleet(tmp_path / "hosts.json").run("all").failed("lab 1", "cannot be used as a host pattern")


def test_a_stopped_server_whose_return_is_refused_stays_stopped_after_a_power_cut(fleet, node):
    fleet.run(node.name, state="stopped").succeeded()
    try:
        fleet.run(node.name, args="--tmep 0.2").failed("no flag --tmep")
        lab.power_cut(node.name)
        node.sh("timeout 120 systemctl is-system-running --wait || true")
        assert (node.show("ActiveState"), node.show("UnitFileState")) == ("inactive", "disabled")
    finally:
        fleet.run(node.name).succeeded()
    assert (node.answers(), node.show("UnitFileState")) == (True, "enabled")
