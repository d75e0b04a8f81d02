import dataclasses

import pytest

from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._fleet.plan import plan_fleet
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._plan.hosts import read_request
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._resolve.fleet import Fleet
from unit import nodes
from unit.fleets import gateway
from unit.states import HEADER, bare, node, plan, resolution, serving

SMALL = resolution(HEADER | {"tensor_bytes": 10**8, "input_bytes": 10**7, "output_bytes": 10**7})
STRANGER = {"program": "nginx", "pid": 7, "unit": "nginx.service", "instance": None}


def listing(instances, **more):
    """`instances` has each one's own port, or None."""
    own = {name: {"port": port, "alias": name} for name, port in instances.items()}
    return {"llama_instances": own, "llama_ctx_size": 512, "llama_remove_instances": True, **more}


def running(instances, later=()):
    """The state after a run with these, as it is read for a run that adds the `later` ones."""
    state = serving(listing(instances), found=SMALL)
    state["instances"] = bare(instances=later)["instances"] | state["instances"]
    return state


def started(planned):
    assert planned.problems == []
    return {order["instance"]: order["spec"]["port"] for order in planned.work.get("releases", [])}


@pytest.mark.parametrize(
    ("instances", "more", "ports"),
    [
        ({"chat": None}, {}, {"chat": 8080}),
        ({"chat": None, "code": None, "embed": None}, {}, {"chat": 8080, "code": 8081, "embed": 8082}),
        ({"chat": None, "code": 8080}, {}, {"chat": 8081, "code": 8080}),
        ({"chat": None, "code": None, "embed": 8081}, {}, {"chat": 8080, "code": 8082, "embed": 8081}),
        ({"chat": None, "code": None}, {"llama_port": 9000}, {"chat": 9000, "code": 9001}),
        ({"chat": None, "code": None}, {"llama_port": 65535}, {"chat": 65535, "code": 1024}),
    ],
)
def test_new_instances_get_free_ports(instances, more, ports):
    assert started(plan(listing(instances, **more), bare(instances=instances), SMALL)) == ports


def test_a_free_port_is_not_another_programs_nor_the_gateways():
    instances = {"chat": None, "code": None}
    read = node(listing(instances), bare(instances=instances, listening=[22, 8081]), SMALL, gated=True)
    own_gateway = gateway(nodes=["orin"])
    own_gateway = dataclasses.replace(
        own_gateway, settings=dataclasses.replace(own_gateway.settings, gateway_port=8082)
    )
    assert started(plan_fleet(Fleet({"orin": read}, {"orin": own_gateway})).nodes["orin"])["code"] == 8083


@pytest.mark.parametrize(
    ("instances", "ports"),
    [
        ({"chat": None, "code": None}, {}),
        ({"code": None, "chat": None}, {}),
        ({"code": None}, {}),
        ({"chat": 8080, "code": 8081}, {}),
        ({"new": None, "chat": None, "code": None}, {"new": 8082}),
        ({"code": None, "new": None}, {"new": 8080}),
        ({"code": 8080}, {"code": 8080}),
    ],
)
def test_an_instance_keeps_its_port_until_it_is_given_another(instances, ports):
    state = running({"chat": None, "code": None}, later=instances)
    assert started(plan(listing(instances), state, SMALL)) == ports


def test_all_follow_a_change_of_the_port_that_they_inherit():
    variables = listing({"code": None, "chat": None}, llama_port=9000)
    assert started(plan(variables, running({"chat": None, "code": None}), SMALL)) == {"chat": 9000, "code": 9001}


def test_a_lone_instance_that_loses_its_own_port_returns_to_the_default():
    assert started(plan(listing({"chat": None}), running({"chat": 8081}), SMALL)) == {"chat": 8080}


def test_one_that_loses_its_own_port_beside_a_sibling_stays_there():
    state = running({"chat": None, "code": 8090})
    assert started(plan(listing({"code": None, "chat": None}), state, SMALL)) == {"code": 8090}


def test_a_new_instance_cannot_take_the_port_that_another_was_given():
    instances = {"chat": None, "code": None, "new": 8081}
    (problem,) = plan(listing(instances), running({"chat": None, "code": None}, later=instances), SMALL).problems
    assert "The instance code has port 8081" in problem


def test_only_the_owner_of_the_port_that_an_instance_gets_is_in_its_way():
    instances = {"chat": None, "code": None}
    asked = read_request(nodes.settings(listing(instances)), False, {})["instances"]
    assert [query["port"] for query in asked.values()] == [8080, 8080]
    state = running(instances)
    state["instances"]["code"]["port_owner"] = {**STRANGER, "instance": "chat"}
    assert started(plan(listing(instances), state, SMALL)) == {}
    state["instances"]["code"]["release_port_owner"] = STRANGER
    assert "Port 8081 is held by nginx.service" in plan(listing(instances), state, SMALL).problems[0]
