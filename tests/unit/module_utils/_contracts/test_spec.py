import json

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._contracts.keys import key_tag, masked
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._contracts.spec import read_spec
from unit.states import serving


def test_a_spec_comes_back_from_json_as_it_was():
    spec = serving({"llama_parallel": 3})["instances"]["default"]["release"]["spec"]
    assert read_spec(json.loads(json.dumps(spec))) == spec


def test_a_masked_key_tag_shows_nothing_and_comes_back():
    tags = [key_tag("a"), key_tag("a")]
    hidden = masked(tags, "secret")
    assert len({*hidden, *tags, *masked(tags, "another")}) == 5
    assert masked(hidden, "secret") == tags
