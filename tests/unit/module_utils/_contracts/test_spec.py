import json

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._contracts.keys import key_tag, masked
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._contracts.routes import read_routes
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._contracts.spec import read_spec
from unit.states import serving


def stored(**without):
    spec = json.loads(json.dumps(serving({"llama_parallel": 3})["instances"]["default"]["release"]["spec"]))
    return {key: value for key, value in spec.items() if key not in without}


def test_a_spec_that_lacks_later_keys_is_read_as_it_ran():
    assert read_spec(stored(parallel=..., gated=...)) == read_spec(stored())
    assert read_spec(stored(parallel=...))["parallel"] == 3


def test_routes_that_have_no_keys_of_their_own_take_the_gateways():
    (keyed,) = read_routes({"routes": [{"node": "a"}], "key_tags": ["AB"]})
    (anonymous,) = read_routes({"routes": [{"node": "a"}], "key_tags": []})
    assert [(each["key_tags"], each["anonymous"]) for each in (keyed, anonymous)] == [(["AB"], False), ([], True)]


def test_a_masked_key_tag_shows_nothing_and_comes_back():
    tags = [key_tag("a"), key_tag("a")]
    hidden = masked(tags, "secret")
    assert len({*hidden, *tags, *masked(tags, "another")}) == 5
    assert masked(hidden, "secret") == tags
