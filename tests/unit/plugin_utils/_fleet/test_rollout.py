"""The steps of a plan, as hosts drop out of a run."""

import pytest

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base.errors import FleetError
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._fleet.plan import plan_fleet
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._fleet.rollout import Run
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._fleet.uninstall import keeps_gateway
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._plan.outcome import Progress
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._resolve.fleet import Fleet
from unit import fleets
from unit.states import node, serving

STAGED, SWITCHED = Progress(staged=True), Progress(staged=True, switched=True)


def run_of(aliases, gateway=SWITCHED, **progress):
    """`aliases` has each node's model before and after."""
    nodes = {
        name: node(
            {"llama_alias": new, "llama_threads": 2},
            serving({"llama_alias": old}, gated=True),
            gated=True,
            address=name,
        )
        for name, (old, new) in aliases.items()
    }
    plan = plan_fleet(Fleet(nodes, {"gate": fleets.gateway_of(nodes)}))
    return Run(plan.rollout, plan.nodes, dict.fromkeys(nodes, STAGED) | progress, {"gate": gateway})


REPLICAS = dict.fromkeys("ab", ("tiny", "tiny"))
MOVE = {"a": ("rare", "tiny"), "b": ("other", "rare")}


def test_the_steps_are_the_routes_the_batches_and_the_routes_again():
    assert run_of(REPLICAS).rollout.steps == [
        ("add_routes", ["gate"]),
        ("switch", ["a"]),
        ("switch", ["b"]),
        ("set_routes", ["gate"]),
    ]


@pytest.mark.parametrize(("action", "hosts"), [("switch", ["a", "b"]), ("switch", ["gate"]), ("start_worker", ["a"])])
def test_a_step_refuses_other_hosts_than_its_own(action, hosts):
    run = run_of(REPLICAS)
    run.require_step("switch", ["b"])
    with pytest.raises(FleetError, match=f"step {action} on {', '.join(hosts)}, but the plan has it on"):
        run.require_step(action, hosts)


def test_a_node_that_was_not_staged_drops_out_and_with_the_last_one_the_new_routes():
    assert run_of(REPLICAS, a=Progress()).ready_hosts("switch") == [["b"]]
    run = run_of(REPLICAS, a=Progress(), b=Progress())
    assert (run.ready_hosts("add_routes"), run.ready_hosts("set_routes")) == ([], [["gate"]])


@pytest.mark.parametrize("successor", [Progress("failed"), Progress("unreachable", staged=True), STAGED])
def test_a_model_leaves_its_last_node_only_once_its_new_one_has_switched(successor):
    assert run_of(MOVE, b=SWITCHED).why_held_back("a") is None
    assert "rare was to move to b" in run_of(MOVE, b=successor).why_held_back("a")


def test_only_a_change_that_needs_new_routes_waits_for_the_gateway():
    assert run_of(REPLICAS, Progress("failed")).why_held_back("a") is None
    assert "needs the gateway gate" in run_of(MOVE, Progress("failed")).why_held_back("b")


@pytest.mark.parametrize(
    ("named", "in_run", "stays"),
    [
        ("ab", "abg", False),
        ("a", "ag", True),
        ("ab", "a", True),
        ("ab", "ag", True),
        ("ab", "g", False),
        ("a", "g", True),
    ],
)
def test_a_gateway_outlives_an_uninstall_that_leaves_it_nodes(named, in_run, stays):
    assert keeps_gateway(["a", "b"], list(named), list(in_run)) == stays
