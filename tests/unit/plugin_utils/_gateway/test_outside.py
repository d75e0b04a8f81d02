import pytest

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._contracts.keys import key_tag
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._contracts.router import sign
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._gateway.outside import kept_routes
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._gateway.routes import route_to
from unit.states import ENDPOINT


def route(alias="tiny", key="a-key"):
    return route_to("orin", "orin.example", ENDPOINT._replace(alias=alias, key_tags=[key_tag(key)]), is_gateway=False)


def seen(page, *routes, accepted=True):
    return {each["server"]: {"page": page and sign(page), "accepted": [accepted]} for each in routes}


@pytest.mark.parametrize(
    ("accepted", "replace", "keys"),
    [(False, False, ["a-key"]), (False, True, ["a-key"]), (True, False, ["a-key", "new"]), (True, True, ["new"])],
)
def test_a_key_from_the_inventory_counts_only_if_the_server_takes_it(accepted, replace, keys):
    (kept,) = kept_routes([route()], [route(key="new")], seen("tiny", route(), accepted=accepted), replace)
    assert kept["key_tags"] == sorted(map(key_tag, keys))


@pytest.mark.parametrize(("answers_as", "routed"), [("tiny", "tiny"), (None, "tiny"), ("new", "new")])
def test_a_name_from_the_inventory_counts_only_if_the_server_has_it(answers_as, routed):
    kept = kept_routes([route()], [route("new")], seen(answers_as, route(), route("new")), replace_keys=False)
    assert [each["model"] for each in kept] == [routed]


def test_a_server_keeps_the_kind_that_only_its_header_has_told():
    (kept,) = kept_routes([route() | {"kind": "embedding"}], [route()], seen("tiny", route()), replace_keys=True)
    assert kept["kind"] == "embedding"
