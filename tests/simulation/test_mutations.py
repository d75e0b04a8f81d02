"""The random histories find each fault that is put back."""

import pytest

from simulation.draw import seeds_with
from simulation.machines.edges import replaced
from simulation.mutations import MUTATIONS
from simulation.search import results_of

SEEDS, LENGTH = range(2000), 3


@pytest.mark.slow
@pytest.mark.parametrize("name", MUTATIONS)
def test_the_histories_find(name):
    rule, feature, replacements = MUTATIONS[name]
    seeds = seeds_with(feature, SEEDS)  # the others would only take time
    with replaced(replacements()), results_of(seeds, LENGTH) as results:
        seed = next((seed for seed, result in results if result.rule == rule), None)
    assert seed is not None, f"None of {len(seeds)} histories breaks the rule '{rule}'."
    print(f"{name} is found by seed {seed}, after {seeds.index(seed) + 1} histories")
