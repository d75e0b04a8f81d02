"""No failed or refused change costs a gateway's clients anything, in any history."""

import itertools
from random import Random

import pytest

from unit.histories import World, first_run, next_run


def play(world, run):
    owed, models = world.routed(), world.models()
    for step in itertools.islice(world.steps(run), run.steps):
        if step not in (None, "end"):  # only a successful change may end a model or a key
            owed &= world.served()
        assert owed - world.routed() == set()
        assert (models & world.planned) - world.announced - world.models() == set()  # no gap while a model moves
        if step == "end":
            assert_lists_only_what_is_served(world)


def assert_lists_only_what_is_served(world):
    """A node that was lost during its switch may run either server, so it keeps both routes until it is read."""
    routes = [route for route in world.gateway.state["routes"] if route["node"] not in world.unfinished]
    assert {route["model"] for route in routes} <= world.models()


@pytest.mark.parametrize("seeds", [range(40), pytest.param(range(40, 1000), marks=pytest.mark.slow)], ids=str)
def test_what_was_served_stays_routed_and_only_that_is_listed(seeds):
    for seed in seeds:
        random, world, run = Random(seed), World(), first_run()
        for number in range(12):
            try:
                play(world, run)
            except AssertionError as error:
                raise AssertionError(f"seed {seed}, run {number}: {run}") from error
            run = next_run(run, random)
        healed = first_run()
        for wish in healed.wishes.values():
            wish.update(llama_force=True, llama_replace_keys=True, llama_remove_instances=True)
        play(world, healed)
        assert world.routed() == world.served() == {("smol", "key-1"), ("second", "key-2")}, seed
