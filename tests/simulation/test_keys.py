"""Keys behind a gateway, in runs that see only a part of the fleet."""

import pytest

from simulation.history import KEYS, Fault, Run
from simulation.test_shape import fleet

ADMINISTRATOR, BOB, SECOND = KEYS


def with_keys(*keys, **options):
    return Run(edits=(("all", {"api_key": list(keys)}),), **options)


def keys_at(world, gateway):
    return {answer.key for answer in world.view("now").answers[gateway]}


def table_at(world, gateway):
    router = world.site.hosts[gateway].gateway().router
    router.check()
    return router.fleet.access


@pytest.mark.parametrize("faults", [(), (Fault("unreachable", "other"),)], ids=["read", "unreachable"])
def test_a_revocation_that_leaves_out_one_gateway_reaches_the_other_and_fails(faults):
    with fleet("gate", "other") as world:
        assert world.attempt(with_keys(ADMINISTRATOR, {"bob": BOB})).is_green
        record = world.attempt(with_keys(ADMINISTRATOR, limit=("gate",), faults=faults))
        assert "leaves out the gateway other" in record.playbook.failures["gate"]
        assert (keys_at(world, "gate"), keys_at(world, "other")) == ({ADMINISTRATOR}, {ADMINISTRATOR, BOB})


def test_a_run_without_the_gateway_gives_no_node_a_revoked_key():
    with fleet("gate") as world:
        assert world.attempt(with_keys(ADMINISTRATOR, SECOND)).is_green
        assert world.attempt(with_keys(ADMINISTRATOR)).is_green
        record = world.attempt(with_keys(ADMINISTRATOR, SECOND, limit=("a",)))
        assert "which a gateway has revoked" in record.playbook.failures["a"]
        assert world.attempt(Run(limit=("a",), extra={"replace_keys": True})).is_green


@pytest.mark.parametrize("old", ["a", "gate"])
@pytest.mark.parametrize("new", [("b",), ()], ids=["moves", "goes"])
def test_a_revoked_key_does_not_return_as_its_gateway_leaves(old, new):
    with fleet(old) as world:
        assert world.attempt(with_keys(ADMINISTRATOR, {"bob": BOB})).is_green
        assert world.attempt(with_keys(ADMINISTRATOR)).is_green
        world.set_gateways(*new)
        record = world.attempt(with_keys(ADMINISTRATOR, {"bob": BOB}))
        assert "the key bob, which a gateway has revoked" in record.playbook.failures["b"]
        assert {answer.key for own in world.view("now").answers.values() for answer in own} == {ADMINISTRATOR}


def test_a_gateway_that_moves_keeps_the_monitoring_key():
    with fleet("gate") as world:
        before = table_at(world, "gate").monitoring_key
        world.set_gateways("b")
        world.run()
        assert table_at(world, "b").monitoring_key == before != ""


def test_limits_on_any_nodes_line_hold_and_the_lowest_wins():
    with fleet("gate") as world:
        edits = (
            ("all", {"api_key": [ADMINISTRATOR, {"bob": BOB}]}),
            ("a", {"key_limits": {"bob": {"concurrent": 1, "per_minute": 9}}}),
            ("b", {"key_limits": {"bob": {"concurrent": 3, "per_minute": 5}}}),
        )
        assert world.attempt(Run(edits=edits)).is_green
        assert table_at(world, "gate").limits == {"bob": {"concurrent": 1, "per_minute": 5}}
