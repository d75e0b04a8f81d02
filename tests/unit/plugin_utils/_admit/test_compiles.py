"""An upgrade on boards that their servers fill."""

import pytest

from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._fleet.plan import plan_fleet
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._resolve.fleet import Fleet
from unit import fleets
from unit.states import node, serving

FULL, UPGRADE = {"llama_ctx_size": "max"}, {"llama_version": "b13000"}
ROOMY, DOWNTIME = {"llama_ctx_size": 4096}, {"llama_allow_downtime": True}


def upgrade(gated=True, **hosts):
    """The nodes that stop for a compile, and those that are refused."""
    nodes = {
        name: node(FULL | own | UPGRADE, serving(FULL | own, "orin-nano-jp6", gated=gated), gated=gated, address=name)
        for name, own in hosts.items()
    }
    plans = plan_fleet(Fleet(nodes, {"gate": fleets.gateway_of(nodes)} if gated else {})).nodes
    refused = [name for name, plan in plans.items() if plan.problems]
    assert all("llama_allow_downtime=true" in plans[name].problems[0] for name in refused)
    stopping = [name for name, plan in plans.items() if any("during the compile" in step for step in plan.steps)]
    assert all(plans[name].work["engines"][0]["request"]["pause"] == ["default"] for name in stopping)
    return stopping, refused


def test_a_node_with_room_compiles_for_the_full_ones():
    assert upgrade(a=DOWNTIME, b={}, c=ROOMY) == ([], [])


def test_one_of_several_replicas_stops_and_the_others_copy():
    assert upgrade(a={}, b={}, c={}) == (["a"], [])


def test_a_replica_stops_rather_than_the_only_node_of_a_model():
    assert upgrade(a=DOWNTIME | {"llama_alias": "rare"}, b=DOWNTIME, c=DOWNTIME) == (["b"], [])


@pytest.mark.parametrize(
    ("gated", "other"),
    [
        (False, {}),
        (True, {"llama_alias": "other"}),
        (True, {"llama_api_key": "another-key"}),
        (True, {"llama_host": "127.0.0.1"}),
    ],
)
def test_without_a_replica_it_takes_the_setting(gated, other):
    assert upgrade(gated, a={}, b=other) == ([], ["a", "b"])
    assert upgrade(gated, a=DOWNTIME, b=other) == (["a"], [])


@pytest.mark.parametrize("other", [{"llama_cmake_options": "GGML_OPENMP=OFF"}, {"llama_share": False}])
def test_replicas_that_need_a_compile_each_never_stop_together(other):
    assert upgrade(a={}, b=other) == (["a"], ["b"])


def test_a_node_that_stops_for_a_compile_of_its_own_is_no_replica():
    assert upgrade(a={}, b=DOWNTIME | {"llama_cmake_options": "GGML_OPENMP=OFF"}) == (["b"], ["a"])
