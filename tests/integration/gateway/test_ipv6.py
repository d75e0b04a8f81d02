import contextlib
import http.client
import json

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._operations import gateway as operations
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._gateway import haproxy
from lab.fleet import KEY
from lab.gateway import route
from lab.puppet import Puppet


def test_clients_of_both_families_reach_a_server_on_ipv6(gateway):
    gateway.host = "::"
    with Puppet(address="::1") as server:
        gateway.load({**route(server.port), "address": "::1", "ipv4": False})
        for address in ("::1", "127.0.0.1"):
            with contextlib.closing(http.client.HTTPConnection(address, gateway.port, timeout=30)) as client:
                client.request("POST", "/v1/completions", json.dumps({"id": address}), {"x-api-key": KEY})
                assert client.getresponse().status == 200
        assert server.seen == ["::1", "127.0.0.1"]


def test_such_a_listener_is_read_back_as_it_was_written(tmp_path, monkeypatch):
    monkeypatch.setattr(operations, "CONFIG", tmp_path / "haproxy.cfg")
    for listener in ({"host": "::", "port": 8000, "tls": True}, {"host": "fd00::7", "port": 8000, "tls": False}):
        operations.CONFIG.write_text(haproxy.render(listener, "")[0])
        assert operations._listener() == listener
