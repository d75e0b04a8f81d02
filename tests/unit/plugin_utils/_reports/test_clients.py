import json
import shlex
from dataclasses import replace

import pytest

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._contracts.keys import Access, key_tag
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._gateway.routes import route_to
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._plan.outcome import Progress, outcome_of
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._reports.clients import (
    KeyFiles,
    Server,
    answering,
    curl,
    gateway_of,
    invitation,
    routes_of,
)
from unit.entries import entry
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
    access = Access({key_tag("a-key"): ""}, grants={"a": {"default": frozenset(ENDPOINT.key_tags)}})
    found = gateway({"routes": [route_to("a", "a", ENDPOINT, False)], "access": access}, tls_cert="a")
    routes = routes_of([SERVER], [gateway_of("gate", replace(found, address="fd00::1"))])
    text = invitation(routes, KeyFiles("/my files/openai.env"))
    assert "curl 'https://[fd00::1]:8000/v1/chat/completions'" in text
    assert ". '/my files/openai.env'" in text
    assert "--cacert" in text
    assert "`journalctl -u llamafleet-gateway.service` on gate" in text


@pytest.mark.parametrize(("kind", "path"), [("embedding", "embeddings"), ("rerank", "rerank"), ("", "models")])
def test_the_request_suits_the_model(kind, path):
    (route,) = routes_of([SERVER._replace(kind=kind, keyed=False)], [])
    assert shlex.split(curl(route))[1] == f"http://a:8080/v1/{path}"
    assert "OPENAI_API_KEY" not in invitation([route], KeyFiles())


def test_the_models_of_one_server_are_offered_at_its_url():
    others = [SERVER._replace(model="chat"), SERVER._replace(model="far", url="http://a:8081/v1")]
    text = invitation(routes_of([SERVER, *others], []), KeyFiles())
    assert "Models:  tiny, chat; at the table's other URLs: far\n" in text


def test_an_awkward_name_survives_the_shell():
    (route,) = routes_of([SERVER._replace(model="a'b\" $c")], [])
    assert json.loads(shlex.split(curl(route))[-1])["model"] == "a'b\" $c"


def test_a_server_on_loopback_comes_last_and_says_so():
    loopback = {"llama_host": "127.0.0.1"}
    (hidden,) = answering("b", outcome_of(plan(loopback, serving(loopback)), Progress(staged=True)))
    assert routes_of([hidden, SERVER], [])[0].entry == SERVER
    assert "only on b itself" in invitation(routes_of([hidden], []), KeyFiles())


def test_a_gateway_monitors_only_the_servers_that_need_no_clients_key():
    changes = {"old": {}, "new": {"server_key": "its-own"}, "open": {"key_tags": []}}
    routes = [route_to(name, name, ENDPOINT._replace(**change), False) for name, change in changes.items()]
    found = gateway_of("gate", gateway({"routes": routes, "access": Access()}))
    assert (len(found.targets), {target.node for target in found.monitored}) == (3, {"new", "open"})


@pytest.mark.parametrize(
    ("names", "hint"),
    [
        ({"one": "o'neil", "two": "bob"}, "<your key in llama_api_key, one of: bob, o'neil>"),
        ({"one": "bob"}, "<the llama_api_key of a>"),
    ],
)
def test_without_a_file_the_line_says_which_keys_open_the_model(names, hint):
    free = SERVER._replace(node="b", model="free")
    routes = routes_of([SERVER, free], [entry([(SERVER, ["one", "two"]), (free, [])], names=names)])
    (line,) = (line for line in invitation(routes, KeyFiles()).splitlines() if line.startswith("Key:"))
    assert shlex.split(line)[1:] == ["export", f"OPENAI_API_KEY={hint}"]
    assert ["Bearer" in curl(route) for route in routes] == [True, False]


def test_a_large_fleet_gets_few_lines():
    servers = [SERVER._replace(node=f"n{index}", model=f"m{index}") for index in range(200)]
    text = invitation(routes_of(servers, [entry([(each, ["a-key"]) for each in servers])]), KeyFiles())
    assert "m7 and 192 more" in text
    assert len(text.splitlines()) == 5
