import json
import shlex
from dataclasses import replace

import pytest

from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._gateway.routes import route_to
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._plan.outcome import Progress, outcome_of
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._reports.clients import (
    GatewayEntry,
    Server,
    answering,
    curl,
    gateway_of,
    invitation,
    routes_of,
)
from unit.fleets import gateway
from unit.states import ENDPOINT, plan, probe, serving

SERVER = Server("a", "default", "tiny", "http://a:8080/v1", True, False, 4096, "completion", ENDPOINT.key_tags)


@pytest.mark.parametrize(
    ("change", "progress", "servers"),
    [
        ({}, {}, [SERVER]),
        ({"llama_parallel": 2}, {}, []),
        (
            {"llama_parallel": 2},
            {"switched": True, "probes": {"default": probe(context=512)}},
            [SERVER._replace(context=512)],
        ),
        ({}, {"failure": "unreachable"}, []),
        ({}, {"failure": "failed"}, []),
        ({"llama_port": "http"}, {}, []),
    ],
)
def test_only_proved_servers_are_offered(change, progress, servers):
    outcome = outcome_of(plan(change, serving(), address="a"), Progress(staged=True, **progress))
    assert answering("a", outcome) == servers


def test_the_gateway_comes_before_the_nodes():
    found = gateway({"routes": [route_to("a", "a", ENDPOINT, False)]}, tls_cert="a")
    text = invitation(
        routes_of([SERVER], [gateway_of("gate", replace(found, address="fd00::1"))]), "/my files/openai.env"
    )
    assert "curl 'https://[fd00::1]:8000/v1/chat/completions'" in text
    assert ". '/my files/openai.env'" in text
    assert "--cacert" in text
    assert "`journalctl -u llamafleet-gateway.service` on gate" in text


@pytest.mark.parametrize(("kind", "path"), [("embedding", "embeddings"), ("rerank", "rerank"), ("", "models")])
def test_the_request_suits_the_model(kind, path):
    (route,) = routes_of([SERVER._replace(kind=kind, keyed=False)], [])
    assert shlex.split(curl(route))[1] == f"http://a:8080/v1/{path}"
    assert "OPENAI_API_KEY" not in invitation([route])


def test_the_models_of_one_server_are_offered_at_its_url():
    others = [SERVER._replace(model="chat"), SERVER._replace(model="far", url="http://a:8081/v1")]
    assert "Models:  tiny, chat; at the table's other URLs: far\n" in invitation(routes_of([SERVER, *others], []))


def test_an_awkward_name_survives_the_shell():
    (route,) = routes_of([SERVER._replace(model="a'b\" $c")], [])
    assert json.loads(shlex.split(curl(route))[-1])["model"] == "a'b\" $c"


def test_a_server_on_loopback_comes_last_and_says_so():
    loopback = {"llama_host": "127.0.0.1"}
    (hidden,) = answering("b", outcome_of(plan(loopback, serving(loopback)), Progress(staged=True)))
    assert routes_of([hidden, SERVER], [])[0].entry == SERVER
    assert "only on b itself" in invitation(routes_of([hidden], []))


def test_a_large_fleet_gets_few_lines():
    servers = [SERVER._replace(node=f"n{index}", model=f"m{index}") for index in range(200)]
    text = invitation(
        routes_of(servers, [GatewayEntry("g", "http://g:8000/v1", True, [each.model for each in servers])])
    )
    assert "m7 and 192 more" in text
    assert len(text.splitlines()) == 5
