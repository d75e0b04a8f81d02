import pytest

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._contracts.keys import key_tag
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._contracts.router import sign
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._gateway.outside import kept_routes
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._gateway.routes import route_to
from unit.states import ENDPOINT


def route(alias="tiny", key="a-key"):
    return route_to("orin", "orin.example", ENDPOINT._replace(alias=alias, key_tags=[key_tag(key)]), is_gateway=False)


def seen(page, *routes, accepted=True, key="a-key"):
    return {each["server"]: {"page": page and sign(page), "accepted": {key_tag(key): accepted}} for each in routes}


@pytest.mark.parametrize(("accepted", "keys"), [(False, ["a-key"]), (True, ["a-key", "new"])])
def test_a_key_from_the_inventory_is_passed_on_only_if_the_server_takes_it(accepted, keys):
    (kept,) = kept_routes([route()], [route(key="new")], seen("tiny", route(), accepted=accepted, key="new"))
    assert kept["key_tags"] == sorted(map(key_tag, keys))


@pytest.mark.parametrize(("own_key", "routed"), [("its-own", [("new", "its-own")]), ("", [])])
def test_a_new_server_is_routed_only_with_a_key_that_it_takes(own_key, routed):
    sightings = seen("new", route(), route("new"), accepted=False)
    kept = kept_routes([route() | {"server_key": own_key}], [route("new")], sightings)
    assert [(each["model"], each["server_key"]) for each in kept] == routed


@pytest.mark.parametrize(("answers_as", "routed"), [("tiny", "tiny"), (None, "tiny"), ("new", "new")])
def test_a_name_from_the_inventory_counts_only_if_the_server_has_it(answers_as, routed):
    kept = kept_routes([route()], [route("new")], seen(answers_as, route(), route("new")))
    assert [each["model"] for each in kept] == [routed]


def test_a_server_keeps_the_kind_that_only_its_header_has_told():
    (kept,) = kept_routes([route() | {"kind": "embedding"}], [route()], seen("tiny", route()))
    assert kept["kind"] == "embedding"
