import hashlib

import pytest

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base import layout
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base.errors import FleetError
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._operations import gateway
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._gateway import haproxy
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._gateway.plan import make_gateway_plan
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._gateway.routes import (
    distinct,
    route_to,
    servers_in_run,
)
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._plan import node_files
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._settings.reader import GatewaySettings

SERVER = {"alias": "tiny", "host": "0.0.0.0", "port": 8080, "tls": False, "parallel": 2}
ROUTES = [route_to("orin", "orin.example", SERVER, is_gateway=False)]
SETTINGS = GatewaySettings(gateway_port=8000, tls_cert="", tls_key="", replace_keys=False)


def plan(state, settings=SETTINGS):
    return make_gateway_plan(settings, ROUTES, ["AB"], state)


@pytest.fixture
def running():
    installed = dict.fromkeys(map(str, gateway.FILES.values()))
    installed[str(layout.AGENT)] = hashlib.sha256(node_files.agent("python")).hexdigest()
    state = {"python": "python", "haproxy": [2, 6], "installed": installed, "enabled": True, "running": None}
    state |= {"moved": [], "locks_out": False, "port_owner": None}
    first, state["running"] = plan(state)
    for name, text in first.work["files"].items():
        installed[str(gateway.FILES[name])] = hashlib.sha256(text.encode()).hexdigest()
    return state


def test_a_gateway_in_step_has_no_work(running):
    assert plan(running)[0].work == {}


def test_a_reload_that_was_missed_or_a_name_that_is_back_reloads(running):
    assert plan(running | {"running": "older"})[0].work == {"files": {}}
    assert plan(running | {"moved": [ROUTES[0]["server"]]})[0].work == {"files": {}}


@pytest.mark.parametrize(
    ("change", "told"),
    [
        ({"haproxy": [2, 0]}, "HAProxy 2.4"),
        ({"haproxy": None, "haproxy_offered": [2, 0]}, "HAProxy 2.4"),
        ({"locks_out": True}, "llama_replace_keys"),
    ],
)
def test_refusals(running, change, told):
    assert told in plan(running | change)[0].problems[0]


def test_a_certificate_that_is_no_pair_is_refused_before_it_replaces_the_one_in_use(running):
    assert "not a pair" in plan(running, GatewaySettings(8000, "-----BEGIN", "-----BEGIN", False))[0].problems[0]


@pytest.mark.parametrize(
    ("host", "is_gateway", "address"),
    [("0.0.0.0", True, "127.0.0.1"), ("192.0.2.7", False, "192.0.2.7"), ("127.0.0.1", False, None)],
)
def test_where_a_server_is_reached(host, is_gateway, address):
    route = route_to("orin", "orin.example", SERVER | {"host": host}, is_gateway)
    assert (route and route["address"]) == address


def test_until_it_has_switched_a_node_is_routed_to_for_both_models():
    instance = SERVER | {"alias": "new", "probe": {"model": "tiny"}, "running": SERVER}
    planned = {"instances": {"default": instance}, "pending": ["default"]}
    assert servers_in_run(planned, {}) == ([instance, SERVER], [])
    assert servers_in_run(planned, {"probes": {"default": {}}}) == ([instance], [instance])
    assert len(distinct([*ROUTES, None, *ROUTES])) == 1


def test_an_address_cannot_add_to_the_configuration():
    with pytest.raises(FleetError, match="ansible_host"):
        haproxy.render([route_to("orin", "x\n  server y", SERVER, is_gateway=False)], 8000, "", [])
