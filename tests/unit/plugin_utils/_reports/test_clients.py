import json
import shlex

import pytest

from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._reports.clients import (
    Gateway,
    Server,
    answering,
    curl,
    gateway_of,
    invitation,
    routes_of,
)

PROBE = {"context": 4096, "kind": "completion"}
INSTANCE = {"alias": "tiny", "host": "0.0.0.0", "port": 8080, "tls": False, "keyed": True, "probe": PROBE}
PLAN = {"address": "a", "pending": [], "instances": {"default": INSTANCE}}
SERVER = Server("a", "default", "tiny", "http://a:8080/v1", True, False, 4096, "completion")


@pytest.mark.parametrize(
    ("plan", "switch", "servers"),
    [
        (PLAN, {}, [SERVER]),
        (PLAN | {"pending": ["default"]}, {}, []),
        (PLAN, {"probes": {"default": PROBE | {"context": 512}}}, [SERVER._replace(context=512)]),
        (PLAN, {"unreachable": True}, []),
        (PLAN, {"failed": True}, []),
        ({"unreachable": True}, {}, []),
    ],
)
def test_only_proved_servers_are_offered(plan, switch, servers):
    assert answering("a", plan, switch) == servers


@pytest.mark.parametrize("result", [{}, {"failed": True}, {"unreachable": True}, {"skipped": True}])
def test_a_gateway_that_did_not_finish_is_not_offered(result):
    assert gateway_of("gate", result) is None


def test_the_gateway_comes_before_the_nodes():
    gateway = gateway_of("gate", {"address": "fd00::1", "port": 8000, "tls": True, "keyed": True, "models": ["tiny"]})
    text = invitation(routes_of([SERVER], [gateway]), "/my files/openai.env")
    assert "curl 'https://[fd00::1]:8000/v1/chat/completions'" in text
    assert ". '/my files/openai.env'" in text
    assert "--cacert" in text


@pytest.mark.parametrize(("kind", "path"), [("embedding", "embeddings"), ("rerank", "rerank"), ("", "models")])
def test_the_request_suits_the_model(kind, path):
    (route,) = routes_of([SERVER._replace(kind=kind, keyed=False)], [])
    assert shlex.split(curl(route))[1] == f"http://a:8080/v1/{path}"
    assert "OPENAI_API_KEY" not in invitation([route])


def test_an_awkward_name_survives_the_shell():
    (route,) = routes_of([SERVER._replace(model="a'b\" $c")], [])
    assert json.loads(shlex.split(curl(route))[-1])["model"] == "a'b\" $c"


def test_a_server_on_loopback_comes_last_and_says_so():
    (hidden,) = answering("b", PLAN | {"instances": {"default": INSTANCE | {"host": "127.0.0.1"}}}, {})
    assert routes_of([hidden, SERVER], [])[0].entry == SERVER
    assert "only on b itself" in invitation(routes_of([hidden], []))


def test_a_large_fleet_gets_few_lines():
    servers = [SERVER._replace(node=f"n{index}", model=f"m{index}") for index in range(200)]
    text = invitation(routes_of(servers, [Gateway("g", "http://g:8000/v1", True, [each.model for each in servers])]))
    assert "m7 and 192 more" in text
    assert len(text.splitlines()) == 5
