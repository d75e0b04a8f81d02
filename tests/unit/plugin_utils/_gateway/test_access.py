import json

import pytest

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._contracts.keys import (
    NO_KEY,
    Access,
    key_tag,
    read_access,
    stored_access,
)
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._gateway.access import (
    access_for,
    key_changes,
    key_problems,
)
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._gateway.files import table_text
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._gateway.orders import orders_of
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._gateway.routes import route_to
from unit import nodes
from unit.states import ENDPOINT

TEAM = {"alice": "a-key", "bob": "b-key"}
ALICE, BOB = map(key_tag, TEAM.values())


def orders(instances, generated="", **changes):
    """`instances` has the keys of each, whose model has its name."""
    own = {name: {"llama_api_key": keys, "llama_alias": name} for name, keys in instances.items()}
    settings, reader = nodes.read(nodes.MINIMAL | {"llama_instances": own})
    return orders_of({"orin": (settings, reader.mistakes)}, generated)._replace(**changes)


def routes(**models):
    """By instance."""
    endpoints = [ENDPOINT._replace(instance=name, alias=model, key_tags=[]) for name, model in models.items()]
    return [route_to("orin", "orin.example", each._replace(server_key="own"), False) for each in endpoints]


BOTH = routes(chat="chat", code="code")
BEFORE = access_for(orders({"chat": TEAM, "code": TEAM}, limits={"bob": {"concurrent": 1}}), Access(), BOTH)


def test_a_key_reaches_only_the_instances_that_have_it():
    after = access_for(orders({"chat": TEAM, "code": {"alice": "a-key"}}, limits=BEFORE.limits), BEFORE, BOTH)
    assert after.grants == {"orin": {"chat": {ALICE, BOB}, "code": {ALICE}}}
    assert list(key_changes(BEFORE, after)) == ["close orin/code to the key bob at the gateway"]


def test_an_instance_that_has_left_keeps_its_keys_less_the_revoked_ones():
    after = access_for(orders({"chat": {"alice": "a-key", "carol": "c-key"}}), BEFORE, BOTH)
    assert (after.grant("orin", "code"), after.revoked) == ({ALICE}, {BOB})
    assert list(key_changes(BEFORE, after)) == ["add the key carol, and revoke the key bob at the gateway"]


def test_a_key_that_moves_keeps_its_old_instance_until_that_has_changed():
    moved = orders({"chat": TEAM, "code": {"alice": "a-key"}})
    during = access_for(moved, BEFORE, routes(chat="chat", code="old"))
    assert (during.grant("orin", "code"), access_for(moved, during, BOTH).grant("orin", "code")) == (
        {ALICE, BOB},
        {ALICE},
    )


def test_a_mistake_in_the_keys_changes_no_key_and_no_limit():
    mistaken = orders({"chat": TEAM | {"carol": ""}, "code": TEAM}, holds_keys=True)
    assert (mistaken.mistaken, access_for(mistaken, BEFORE, BOTH)) == (["orin"], BEFORE)


@pytest.mark.parametrize(
    ("keys", "revoked", "words"),
    [
        (TEAM, {BOB}, "has the key bob, which a gateway has revoked"),
        ({"alice": "generated", "bob": "b-key"}, (), "generated on this controller"),
        ({"carol": "c-key"}, (), "locked out"),
        (TEAM | {"first": "generated"}, (), None),
    ],
)
def test_what_needs_replace_keys(keys, revoked, words):
    given = orders({"chat": keys}, key_tag("generated"), revoked=frozenset(revoked))
    assert [words in problem for problem in key_problems(given, BEFORE)] == [True] * bool(words)


def test_300_nodes_and_1000_keys_fit_in_a_megabyte_even_if_each_node_has_other_keys():
    names = {key_tag(str(number)): f"person {number}" for number in range(1000)}
    grants = {f"node-{n}.example": {"default": frozenset([*list(names)[n:], NO_KEY])} for n in range(300)}
    endpoint = ENDPOINT._replace(server_key="k" * 66, certificates=["c" * 64])
    access = Access(names, {name: {"concurrent": 2} for name in names.values()}, grants)
    text = table_text([route_to(node, node, endpoint, False) for node in grants], access, 2**30)
    assert len(text) < 10**6
    assert read_access(json.loads(text)["access"]) == access == read_access(stored_access(access))
