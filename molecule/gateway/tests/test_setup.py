import json
import subprocess

import pytest

import lab
from lab.clients import chat, client_of
from lab.common import ADDRESS
from lab.fleet import KEY, Node
from lab.hosts import SSH_CONFIG

CONFIG = "cat /var/lib/llamafleet/gateway/router.json"


@pytest.fixture
def gateway():
    return Node("lab-c", port=8000)


@pytest.mark.slow
def test_a_limit_or_a_node_that_is_off_drops_no_node(fleet, gateway):
    fleet.run("all").succeeded()
    before = gateway.sh(CONFIG)
    assert fleet.run("lab-c").succeeded().changed == 0
    off = Node("lab-a")
    off.sh("systemctl stop ssh; pkill -x sshd || true")
    try:
        assert fleet.run("all").failed("lab-a UNREACHABLE").changed == 0
    finally:
        off.sh("systemctl start ssh")
    assert gateway.sh(CONFIG) == before


@pytest.mark.slow
def test_a_node_is_followed_by_its_name(fleet, gateway, tmp_path):
    node, known = Node("lab-a"), gateway.sh("cat /etc/hosts")
    ssh = f"-F {SSH_CONFIG} -o ProxyCommand=none -o HostName={node.address}"
    named = {node.name: {"ansible_host": "board.example", "ansible_ssh_common_args": ssh}}
    (tmp_path / "named.json").write_text(json.dumps({"all": {"hosts": named}}))
    flag = f"--inventory={tmp_path / 'named.json'}"
    is_up = f"""curl -s -H 'x-api-key: {KEY}' localhost:8000/metrics | grep -q 'server_up.*lab-a.*}} 1'"""

    def name(*addresses):
        lines = "".join(f"{address} board.example\n" for address in addresses)
        lab.run(gateway.name, "cat > /etc/hosts", input=f"{known}\n{lines}")

    def start_the_gateway_while_it_has(*addresses):
        name(*addresses)
        gateway.sh("systemctl restart 'llamafleet-router-*'")
        gateway.sh(f"sleep 3; ! {is_up}")

    try:
        name("::1", node.address)  # as on a network with both families. The server listens on IPv4 alone
        fleet.run("all", flag).succeeded()
        start_the_gateway_while_it_has()
        name("::1", node.address)
        gateway.wait_for(is_up)
        start_the_gateway_while_it_has(ADDRESS)
        name("::1", node.address)
        gateway.wait_for(is_up)
        assert fleet.run("all", flag).succeeded().changed == 0
    finally:
        name()
    fleet.run("all").succeeded()


@pytest.mark.parametrize(
    "nodes", ["llama_nodes", pytest.param("lab-a", marks=pytest.mark.slow)], ids=["on a node", "on a host of its own"]
)
def test_status_tells_whether_the_gateway_routes(fleet, gateway, tmp_path, nodes):
    status = {"playbook": "status.yml", "hosts": nodes, "output_dir": str(tmp_path)}
    text = fleet.run("all", **status).succeeded().text
    assert "lab-c/(gateway) routing" in text
    assert ("lab-c answering" in text) == (nodes == "llama_nodes")
    gateway.sh("systemctl stop llamafleet-gateway")
    try:
        fleet.run("all", **status).failed("lab-c/(gateway) DOWN", "It is not running")
    finally:
        gateway.sh("systemctl start llamafleet-gateway")
    gateway.wait_for("curl -sf localhost:8000/health")


def test_the_distributions_own_configuration_is_left_alone(gateway):
    assert gateway.sh("dpkg --verify haproxy | grep /etc/ || true") == ""
    assert gateway.sh("systemctl is-active haproxy || true") == "inactive"


@pytest.mark.slow
def test_a_port_that_is_taken_is_refused(fleet, gateway):
    fleet.run("lab-c", gateway_port=8080).failed("held by llamafleet@default.service", "llama_gateway_port")
    assert gateway.request("/health")[0] == 200


@pytest.mark.slow
def test_tls_to_the_gateway_and_from_it(fleet, gateway, tmp_path):
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=fleet.example"]
    subprocess.run([*request, "-out", cert, "-keyout", key], check=True, capture_output=True)
    run = fleet.run("all", "-vvv", "--diff", tls_cert=str(cert), tls_key=str(key)).succeeded()
    assert gateway.request("/completion", {"prompt": "a", "n_predict": 1, "model": "tiny"}, tls=cert)[0] == 200
    assert key.read_text().splitlines()[1] not in run.output
    fleet.run("all").succeeded()


def test_the_gateway_stays_when_its_host_is_uninstalled_as_a_node(fleet, gateway):
    fleet.run("all", playbook="uninstall.yml", hosts="lab-c").succeeded()
    assert gateway.sh("pgrep -x llama-server || true") == ""
    gateway.sh("systemctl restart llamafleet-gateway")  # with what is left of its files
    gateway.wait_for("curl -sf localhost:8000/health")
    client = client_of("lab-c")
    assert [chat(client, model=model.id).model for model in client.models.list()] == ["tiny"]
    fleet.run("all").succeeded()


@pytest.mark.slow
def test_uninstall_takes_the_gateway_only_with_its_last_node(fleet, gateway):
    fleet.run("lab-c", playbook="uninstall.yml").succeeded()
    assert gateway.request("/health")[0] == 200
    fleet.run("all", playbook="uninstall.yml", remove_models=True, remove_only_copies=True).succeeded()
    assert gateway.sh("pgrep haproxy; find /etc /run /usr/local /var/lib -path '*llamafleet*'") == ""
    fleet.run("all").succeeded()
