import pytest

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base.errors import FleetError
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._contracts.keys import key_tag
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._gateway import haproxy
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._gateway.files import work_for
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._gateway.planning import plan_gateway
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._gateway.routes import (
    accepted_keys,
    distinct,
    route_to,
)
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._plan.outcome import NodeOutcome
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._resolve.renames import gateway_renamed
from unit.fleets import gateway, running_gateway
from unit.states import ENDPOINT

ROUTES = [route_to("orin", "orin.example", ENDPOINT, is_gateway=False)]


def plan(state=None, endpoints=(ENDPOINT,), **settings):
    found = running_gateway(ROUTES)
    found = gateway(found.state | (state or {}), **settings)
    outcomes = {"orin": NodeOutcome("orin.example", None, [], list(endpoints), False)} if endpoints else {}
    return plan_gateway("gate", found, outcomes)


def test_a_gateway_that_is_up_to_date_has_no_work():
    assert (plan().steps, plan().problems, work_for(running_gateway(ROUTES), ROUTES)[0]) == ([], [], {})


@pytest.mark.parametrize("change", [{"running": "older"}, {"moved": [ROUTES[0]["server"]]}])
def test_a_reload_that_was_missed_or_a_name_that_is_back_reloads(change):
    assert work_for(gateway(running_gateway(ROUTES).state | change), ROUTES)[0] == {"files": {}, "old_scripts": []}


@pytest.mark.parametrize("change", [{"haproxy": [2, 0]}, {"haproxy": None, "haproxy_offered": [2, 0]}])
def test_an_old_haproxy_is_refused(change):
    assert "HAProxy 2.4" in plan(change).problems[0]


@pytest.mark.parametrize(
    ("how", "steps"),
    [
        (
            {"tls_cert": "a", "tls_key": "b"},
            ["make the gateway serve HTTPS on port 8000, instead of HTTP on port 8000"],
        ),
        (
            {"endpoints": [ENDPOINT._replace(key_tags=[key_tag("b")])]},
            ["add a key without a name, and revoke a key without a name at the gateway"],
        ),
        (
            {
                "endpoints": [
                    ENDPOINT._replace(key_tags=[*ENDPOINT.key_tags, key_tag("b")], key_names=[(key_tag("b"), "bob")])
                ]
            },
            ["add the key bob at the gateway"],
        ),
        (
            {"endpoints": [ENDPOINT._replace(port=8081)]},
            ["route tiny to orin at orin.example:8081", "stop routing tiny to orin at orin.example:8080"],
        ),
    ],
)
def test_the_steps_and_the_diff_say_what_changes(how, steps):
    planned = plan(**how)
    assert planned.steps == steps
    assert planned.diff[0]["before"].startswith("listens: HTTP on port 8000\nAPI keys: 1\ntiny on orin")


@pytest.mark.parametrize(
    ("host", "is_gateway", "address"),
    [("0.0.0.0", True, "127.0.0.1"), ("192.0.2.7", False, "192.0.2.7"), ("127.0.0.1", False, None)],
)
def test_where_a_server_is_reached(host, is_gateway, address):
    route = route_to("orin", "orin.example", ENDPOINT._replace(host=host), is_gateway)
    assert (route and route["address"]) == address


def test_a_server_that_changes_its_key_is_one_route_with_both():
    rotated = route_to("orin", "orin.example", ENDPOINT._replace(key_tags=[key_tag("b")]), is_gateway=False)
    assert accepted_keys(distinct([rotated, None, *ROUTES])) == sorted(map(key_tag, ["a-key", "b"]))
    assert len(distinct([rotated, *ROUTES])) == 1


def test_a_server_on_loopback_that_merely_has_no_key_does_not_open_the_gateway():
    assert "would have no key" in plan(endpoints=[ENDPOINT._replace(key_tags=[])]).problems[0]
    assert plan(endpoints=[ENDPOINT._replace(key_tags=[], anonymous=True)]).problems == []


def test_an_address_cannot_add_to_the_configuration():
    with pytest.raises(FleetError, match="ansible_host"):
        haproxy.render([route_to("orin", "x\n  server y", ENDPOINT, is_gateway=False)], gateway().listener, "", "a.lua")


def test_a_new_script_is_written_before_the_configuration_that_names_it_and_the_old_one_goes():
    running = running_gateway(ROUTES)
    work = work_for(gateway(running.state, key_limits={"ci": {"concurrent": 1}}), ROUTES)[0]
    script, config, _routes = work["files"]
    assert f"lua-load {script}\n" in work["files"][config]
    (old,) = work["old_scripts"]
    assert old in running.state["installed"]


def test_a_limit_for_a_name_that_no_key_has_is_a_warning():
    named = [ENDPOINT._replace(key_names=[(key_tag("a-key"), "team")])]
    planned = plan(endpoints=named, key_limits={"team": {"concurrent": 1}, "taem": {"concurrent": 1}})
    assert [each.split(",")[0] for each in planned.warnings] == ["llama_key_limits names taem"]
    assert planned.steps == ["change the names of the API keys at the gateway", "change the limits of the API keys"]


@pytest.mark.parametrize("key", ["a-key", "a-revoked-key-0123456789"])
def test_a_key_in_the_place_of_its_name_is_not_printed(key):
    (warning,) = plan(key_limits={key: {"concurrent": 1}}).warnings
    assert key not in warning


@pytest.mark.parametrize(
    ("status", "is_warned_of"),
    [("UP, Layer7 check passed", True), ("DOWN, Layer7 invalid response", True), ("DOWN, Layer4 timeout", False)],
)
def test_a_node_that_has_left_is_warned_of_while_it_answers_even_if_drained(status, is_warned_of):
    found = gateway(running_gateway(ROUTES).state | {"statuses": {ROUTES[0]["server"]: status}}, nodes=["other"])
    outcomes = {"other": NodeOutcome("other.example", None, [], [ENDPOINT], False)}
    assert bool(plan_gateway("gate", found, outcomes).warnings) == is_warned_of


def test_a_node_whose_name_is_its_address_is_known_by_its_note():
    found = running_gateway([route_to("old.example", "old.example", ENDPOINT, is_gateway=False)], ["new.example"])
    newcomers = {"new.example": ["new.example"]}
    assert gateway_renamed("gate", found, newcomers, {}).renamed == {}
    renamed = gateway_renamed("gate", found, newcomers, {"old.example": "new.example"})
    assert renamed.state["routes"] == [route_to("new.example", "new.example", ENDPOINT, is_gateway=False)]
