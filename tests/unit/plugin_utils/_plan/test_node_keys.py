from dataclasses import replace

import pytest

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._contracts.keys import key_tag
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._fleet.plan import plan_fleet
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._resolve.fleet import Fleet
from unit import states
from unit.states import SERVER_KEY

KEYS = {"llama_api_key": ["admin", {"bob": "b-key"}]}


@pytest.mark.parametrize(
    ("had", "turn", "keys"),
    [
        (None, "around", ["admin"]),
        (None, "later", ["admin"]),
        (None, "earlier", ["admin", "b-key"]),
        (["admin", "b-key"], "around", ["admin"]),
        (["admin", "b-key"], "later", ["admin", "b-key"]),
        (["admin", SERVER_KEY], "earlier", ["admin"]),
    ],
)
def test_a_server_gives_up_the_named_keys_once_its_gateways_can_do_without(had, turn, keys):
    state = states.serving(KEYS, gated=True) if had else states.bare()
    if had:
        state["instances"]["default"]["release"]["key_tags"] = list(map(key_tag, had))
    (server,) = states.node(KEYS, state, gated=True, turn=turn).settings.instances
    assert server.own_keys == [*keys, SERVER_KEY]


@pytest.mark.parametrize(("gated", "more"), [(False, {}), (True, {"llama_host": "127.0.0.1"})])
def test_a_server_that_no_gateway_reaches_takes_all_the_keys(gated, more):
    (server,) = states.node(KEYS | more, states.bare(), gated=gated).settings.instances
    assert server.own_keys == ["admin", "b-key"]


def test_a_named_key_restarts_no_server_behind_a_gateway_and_the_plan_says_when_it_leaves_one():
    more = {"llama_api_key": ["admin", {"carol": "c-key"}]}
    assert states.plan(more, states.serving(KEYS, gated=True), gated=True).steps == []
    (step,) = states.plan(KEYS, states.serving(KEYS), gated=True).steps
    assert "keys with a name will work only at the gateway" in step


def test_a_generated_key_replaces_none_that_is_in_use():
    node = states.node(
        {"llama_api_key": ["generated", "shared"]}, states.serving({"llama_api_key": ["first", "shared"]})
    )
    plan = plan_fleet(Fleet({"orin": replace(node, generated_tag=key_tag("generated"))})).nodes["orin"]
    assert "generated on this controller" in plan.problems[0]
