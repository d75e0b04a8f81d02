import pytest

from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._admit.pools import may_join_a_pool
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._fleet.plan import plan_fleet
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._resolve.fleet import Fleet
from unit import nodes
from unit.fleets import gateway
from unit.states import HEADER, bare, node, resolution, serving

SMALL = HEADER | {"tensor_bytes": 10**8, "input_bytes": 10**7, "output_bytes": 10**7}
LORA = {"llama_args": "--lora lab/adapter-GGUF:F16"}
MIXED = "Two different models have the default name"


def file(checksum, size=10**8):
    found = resolution(SMALL)
    found["files"][0].update(sha256=checksum and checksum * 64, size=size)
    return found


def read(variables, found=None, state=None, gated=True):
    variables = {"llama_ctx_size": 512, **variables}
    state = state or bare(instances=variables.get("llama_instances", ["default"]))
    return node(variables, state, found or file("1"), gated=gated)


def running(variables, found=None):
    return serving({"llama_ctx_size": 512, **variables}, found=found or file("1"), gated=True)


def plans(unread=None, **read_nodes):
    settings = {name: nodes.settings(variables) for name, variables in (unread or {}).items()}
    return plan_fleet(Fleet(read_nodes, {"gate": gateway(nodes=list(read_nodes))}, unread_settings=settings)).nodes


def refused(planned):
    assert all(MIXED in problem for plan in planned.values() for problem in plan.problems)
    return [name for name, plan in planned.items() if plan.problems]


def warned(planned):
    return [name for name, plan in planned.items() if MIXED in "".join(plan.warnings)]


@pytest.mark.parametrize(
    ("one", "other", "checksums", "is_refused"),
    [
        ("lab/tiny-GGUF:F16", "lab/tiny-GGUF:Q8_0", "12", False),
        ("lab/tiny-GGUF:F16", "lab/tiny-GGUF/Q8_0/tiny-Q8_0.gguf", "12", False),
        ("lab/tiny-GGUF:F16", "lab/tiny-GGUF@v2:F16", "12", False),
        ("lab/tiny-GGUF:F16", "/srv/tiny.gguf", "11", False),
        ("/srv/tiny-F16.gguf", "/srv/tiny-Q8_0.gguf", "12", False),
        ("/srv/tiny.gguf", "/srv/tiny.gguf", (None, "1"), False),
        ("https://host/tiny.gguf", "https://host/tiny.gguf", "12", False),
        ("lab/tiny-GGUF:F16", "other/tiny-GGUF:F16", "12", True),
        ("lab/tiny-GGUF/law/tiny.gguf", "lab/tiny-GGUF/code/tiny.gguf", "12", True),
        ("/srv/law/tiny.gguf", "/srv/code/tiny.gguf", (None, None), True),
        ("/srv/tiny.gguf", "/srv/tiny.gguf", "12", True),
        ("https://host/tiny.gguf?version=1", "https://host/tiny.gguf?version=2", "12", True),
    ],
)
def test_files_that_are_named_alike(one, other, checksums, is_refused):
    planned = plans(
        a=read({"llama_model": one}, file(checksums[0])), b=read({"llama_model": other}, file(checksums[1]))
    )
    assert refused(planned) == (["a", "b"] if is_refused else [])


def test_files_at_one_path_are_told_apart_by_their_size_before_they_are_stored():
    own = {"llama_model": "/srv/tiny.gguf"}
    assert refused(plans(a=read(own, file(None)), b=read(own, file(None, size=2 * 10**8)))) == ["a", "b"]


def test_an_adapter_beside_its_base_is_refused_and_the_base_goes_on():
    planned = plans(a=read({}, state=running({})), b=read(LORA, state=running({})))
    assert (refused(planned), warned(planned)) == (["b"], [])
    assert "b/default has lab/tiny-GGUF:F16 with lab/adapter-GGUF:F16, and a/default has" in planned["b"].problems[0]


def test_two_scales_of_an_adapter_are_two_models():
    half, whole = ({"llama_args": f"--lora-scaled lab/adapter-GGUF:F16:{scale}"} for scale in (0.5, 1))
    assert refused(plans(a=read(half), b=read(whole))) == ["a", "b"]


@pytest.mark.parametrize("tuned", [LORA, {"llama_models": [{"model": "lab/tiny-GGUF:F16", **LORA}]}])
def test_on_one_node(tuned):
    assert refused(plans(a=read({"llama_instances": {"base": {}, "tuned": tuned}}))) == ["a"]


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({"llama_alias": "tiny"}, {"llama_alias": "tiny"}),
        ({}, {"llama_alias": "tuned"}),
        ({"llama_state": "stopped"}, {}),
        ({"llama_host": "127.0.0.1"}, {}),
        ({"llama_api_key": "another-key"}, {}),
    ],
)
def test_what_is_named_on_purpose_or_is_not_pooled_is_allowed(one, other):
    assert refused(plans(a=read(one), b=read(LORA | other))) == []


def test_without_a_gateway_nothing_is_pooled():
    assert refused(plan_fleet(Fleet({"a": read({}, gated=False), "b": read(LORA, gated=False)})).nodes) == []


def test_a_rolling_change_goes_on_from_any_point():
    for done in ({}, LORA):
        assert refused(plans(a=read(LORA, state=running(done)), b=read(LORA, state=running({})))) == []
    assert refused(plans({"b": LORA}, a=read(LORA, state=running({})))) == []


def test_a_node_outside_the_run_counts_as_the_inventory_has_it():
    changing, quiet = read(LORA, state=running({})), read(LORA, state=running(LORA))
    assert (may_join_a_pool(changing), may_join_a_pool(quiet)) == (True, False)
    assert refused(plans({"b": {}}, a=changing)) == ["a"]


def test_an_instance_that_has_left_the_inventory_counts_until_it_is_removed():
    state = running({"llama_instances": {"old": {}}})
    state["instances"] |= bare(instances=["new"])["instances"]
    variables = {"llama_instances": {"new": {"port": 8081, **LORA}}}
    assert refused(plans(a=read(variables, state=state))) == ["a"]
    assert refused(plans(a=read(variables | {"llama_remove_instances": True}, state=state))) == []


def test_a_pool_that_is_mixed_already_gets_a_warning_and_can_still_change():
    planned = plans(a=read({"llama_threads": 2}, state=running({})), b=read(LORA, state=running(LORA)))
    assert (refused(planned), warned(planned)) == ([], ["a", "b"])
