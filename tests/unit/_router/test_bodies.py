import json

from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.llamafleet.llamacpp.plugins._router import bodies

TEXTS = st.text('ab"\\{[,:é😀\0\1', max_size=20) | st.just('\\"' * 300)
VALUES = st.recursive(
    TEXTS | st.none(), lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXTS, inner, max_size=3)
)


@given(st.text('ab"\\é😀', min_size=1, max_size=20), VALUES, st.booleans())
def test_the_model_is_found_and_an_override_wins_in_any_json(model, other, is_ascii):
    document = {"messages": other, "id_slot": 1, "model": model, "other": other}
    raw = json.dumps(document, ensure_ascii=is_ascii).encode() + b" \n"
    question = bodies.read_json(raw, 1000)
    assert question.model == model
    assert json.loads(bodies.with_overrides(raw, bodies.overrides_for(question, True))) == document | {"id_slot": -1}
