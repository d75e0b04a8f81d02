"""Keys behind a gateway, in runs that see only a part of the fleet."""

import pytest

from simulation.draw import MODELS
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


def test_the_administrators_key_is_replaced_in_one_run_while_named_keys_stay():
    with fleet("gate") as world:
        assert world.attempt(with_keys(ADMINISTRATOR, {"bob": BOB})).is_green
        assert world.attempt(with_keys(SECOND, {"bob": BOB})).is_green
        assert keys_at(world, "gate") == {SECOND, BOB}
        assert ADMINISTRATOR not in world.view("now").servers["a"]["default"].keys


def test_a_gateway_does_not_revoke_the_keys_that_a_node_refuses_to_replace():
    def of_a(*keys):
        return Run(edits=(("a", {"api_key": list(keys)}),))

    with fleet("gate", a={"alias": "private", "model": MODELS[1], "api_key": [BOB]}) as world:
        assert "would be locked out" in world.attempt(of_a(SECOND)).playbook.failures["a"]
        assert keys_at(world, "gate") == {ADMINISTRATOR, BOB}
        assert world.attempt(of_a(BOB, SECOND)).is_green  # as it advises


@pytest.mark.parametrize("old", ["a", "gate"])
def test_a_key_that_an_old_gateway_keeps_does_not_pass_for_revoked(old):
    with fleet(old) as world:
        assert world.attempt(with_keys(ADMINISTRATOR, {"bob": BOB})).is_green
        world.set_gateways("b")
        world.file = "moved.yml"
        assert world.attempt(Run()).is_green
        record = world.attempt(with_keys(ADMINISTRATOR))
        assert "the key bob, but the old gateway at" in record.playbook.failures["b"]
        assert (keys_at(world, "b"), keys_at(world, old)) == ({ADMINISTRATOR}, {ADMINISTRATOR, BOB})


def test_the_keys_that_only_an_old_gateway_has_are_named():
    with fleet("a") as world:
        assert world.attempt(with_keys(ADMINISTRATOR, {"bob": BOB})).is_green
        world.set_gateways("b")
        world.file = "moved.yml"
        assert world.attempt(with_keys(ADMINISTRATOR)).said("It accepts the key bob, which this inventory does not")


def test_a_refused_gateway_is_still_the_url_for_clients():
    with fleet("gate") as world:
        assert world.attempt(with_keys(ADMINISTRATOR, {"bob": BOB})).is_green
        urls = world.attempt(with_keys(ADMINISTRATOR)).playbook.artifacts["llamafleet_fleet"]["urls"]
        record = world.attempt(with_keys(ADMINISTRATOR, {"bob": BOB}))
        assert (record.is_green, record.playbook.artifacts["llamafleet_fleet"]["urls"]) == (False, urls)
