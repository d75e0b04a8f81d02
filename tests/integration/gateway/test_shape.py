"""A server that changes its model or its node's name, and a gateway that ends."""

import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import lab
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base.tls import fingerprints_of
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._contracts.router import WRONG_CERTIFICATE
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._operations import gateway as operations
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._gateway.routes import server_name
from lab.common import wait_until
from lab.fleet import KEY
from lab.gateway import answer_of, route
from lab.puppet import Puppet

QUESTION = {"model": "tiny", "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1}


@pytest.fixture
def on_its_host(gateway, monkeypatch):
    monkeypatch.setattr(operations, "SOCKET", gateway.folder / "socket")


@pytest.mark.parametrize("build", ["current", pytest.param("old", marks=pytest.mark.slow)])
def test_an_external_server_gets_requests_only_while_it_has_its_model(start_server, puppet, gateway):
    def load(alias, replacing=None):
        if replacing:
            replacing.process.kill()
            replacing.process.wait()
        flags = ["-m", lab.models.tiny() / "tiny-F16.gguf", "--alias", alias, "--api-key", KEY]
        server = start_server(*flags, port=replacing and replacing.port)
        wait_until(lambda: not replacing or set(gateway.statuses.values()) == {"UP"}, "its check to pass")
        return server

    server = load("its-own")
    external = route(server.port, external=True, reported="its-own")
    gateway.load(external)
    assert gateway.post(QUESTION).json["model"] == "its-own"

    server = load("another", replacing=server)
    assert [gateway.post(QUESTION).status, gateway.post({"content": "Hi"}, "/tokenize").status] == [503, 503]
    replica = puppet()
    gateway.load(external, route(replica.port))
    assert [gateway.post(QUESTION).json.get("port") for _ in range(6)] == [replica.port] * 6

    load("its-own", replacing=server)
    replica.stop_listening()
    wait_until(lambda: gateway.post(QUESTION).json.get("model") == "its-own", "the server to return", 30)


@pytest.mark.usefixtures("on_its_host")
def test_a_gateway_that_ends_takes_no_new_client_and_finishes_its_queue(puppet, gateway):
    server = puppet()
    gateway.load(route(server.port, slots=1))
    requests = [gateway.begin({"id": number, "hold": True}) for number in range(2)]
    wait_until(lambda: server.seen and gateway.admin("show sess").count("fe=fleet") == 2, "both requests")
    with ThreadPoolExecutor(1) as pool:
        draining = pool.submit(operations.drain, 60)
        time.sleep(1.5)
        assert not draining.done()
        with pytest.raises(ConnectionRefusedError):
            gateway.post({})
        server.release.set()
        draining.result(20)
    assert sorted(server.seen) == [0, 1]
    gateway.haproxy.kill()
    assert [answer_of(request).status for request in requests] == [200, 200]


def test_a_renamed_server_keeps_its_health_and_the_slots_that_are_in_use(puppet, gateway):
    server = puppet()
    running = route(server.port, slots=1)
    held = gateway.load(running).begin({"hold": True})
    gateway.wait_for("slots_in_use", 1)
    name = server_name("new", "tiny", running["address"], server.port, False)
    gateway.load({**running, "node": "new", "server": name}, up=0)
    assert (gateway.statuses, gateway.metric("slots_in_use", node="new")) == ({name: "UP"}, 1)
    server.release.set()
    assert answer_of(held).status == 200


def test_a_server_is_used_only_with_a_certificate_that_was_deployed(gateway, tmp_path):
    def make(name):
        request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=node.example"]
        places = ["-out", tmp_path / f"{name}.crt", "-keyout", tmp_path / f"{name}.key"]
        subprocess.run([*request, *places], check=True, capture_output=True)
        return fingerprints_of((tmp_path / f"{name}.crt").read_text())

    own, other = make("own"), make("other")
    with Puppet(tls=(tmp_path / "own.crt", tmp_path / "own.key")) as server:
        gateway.load(route(server.port, tls=True, certificates=other), up=0)
        assert list(gateway.statuses.values()) == [WRONG_CERTIFICATE]
        assert (gateway.post({}).status, server.keys_seen) == (503, set())
        gateway.load(route(server.port, tls=True, certificates=[*other, *own]))
        assert gateway.post({}).status == 200
