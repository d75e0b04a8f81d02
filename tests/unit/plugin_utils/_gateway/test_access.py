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
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._gateway.orders import Listing, Orders, orders_of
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


def test_a_new_gateway_takes_no_revoked_key_while_a_mistake_holds_the_keys():
    given = orders({"chat": TEAM, "code": TEAM}, holds_keys=True, revoked=frozenset([BOB]))
    assert access_for(given, Access(), BOTH).grants == {"orin": {"chat": {ALICE}, "code": {ALICE}}}


def test_a_server_on_loopback_opens_to_all_keys_only_once_it_has_dropped_its_own():
    before = access_for(orders({"chat": TEAM, "code": {"alice": "a-key"}}), Access(), BOTH)
    given = orders({"chat": TEAM})
    given.listings["orin"]["code"] = Listing(None, ["code"])
    with_keys, keyless = ([{**route, "keyless": is_keyless} for route in BOTH] for is_keyless in (False, True))
    assert access_for(given, before, with_keys).grant("orin", "code") == {ALICE}
    assert access_for(given, before, keyless).grant("orin", "code") == {ALICE, BOB}


@pytest.mark.parametrize(("tags", "is_refused"), [(None, True), (frozenset([NO_KEY]), False)])
def test_an_inventory_with_no_key_locks_nobody_out_unasked(tags, is_refused):
    given = Orders({"orin": {"chat": Listing(tags, ["chat"])}})
    assert ["locked out" in problem for problem in key_problems(given, BEFORE)] == [True] * is_refused
