"""A server that changes its model or its node's name, and a gateway that ends."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import lab
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base import files
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._operations import gateway as operations
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._gateway.routes import server_name
from lab.common import wait_until
from lab.fleet import KEY
from lab.gateway import answer_of, route

QUESTION = {"model": "tiny", "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1}


@pytest.fixture
def on_its_host(gateway, monkeypatch):
    for name in ("SOCKET", "ROUTES", "HEALTH"):
        monkeypatch.setattr(operations, name, gateway.folder / name.lower())


@pytest.mark.parametrize("build", ["current", pytest.param("old", marks=pytest.mark.slow)])
def test_an_external_server_gets_requests_only_while_it_has_its_model(start_server, puppet, gateway):
    def load(alias, replacing=None):
        if replacing:
            replacing.process.kill()
            replacing.process.wait()
        flags = ["-m", lab.models.tiny() / "tiny-F16.gguf", "--alias", alias, "--api-key", KEY]
        server = start_server(*flags, port=replacing and replacing.port)
        wait_until(lambda: not replacing or "DOWN" not in gateway.admin("show stat -1 4 -1"), "its check to pass")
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
    gateway.processes[-1].kill()
    assert [answer_of(request).status for request in requests] == [200, 200]


@pytest.mark.usefixtures("on_its_host")
def test_a_renamed_server_keeps_its_health_and_a_new_one_starts_as_down(puppet, gateway):
    def renamed(old, **changes):
        new = {**old, "node": "new", **changes}
        return {**new, "server": server_name("new", new["model"], new["address"], new["port"], new["tls"])}

    running = route(puppet().port)
    gateway.load(running)
    routes = [renamed(running), renamed(running, address="localhost"), renamed(running, tls=True, pending=True)]
    files.save(operations.ROUTES, {"routes": [*routes, route(puppet().port)], "key_tags": []})
    operations.hand_over_health()
    assert [line.split()[5] for line in operations.HEALTH.read_text().splitlines()[1:]] == ["2", "2", "0", "0"]
