"""The random histories find each fault that is put back."""

import pytest

from simulation.machines.edges import replaced
from simulation.mutations import MUTATIONS
from simulation.search import results_of

SEEDS, LENGTH = range(1000), 3


@pytest.mark.slow
@pytest.mark.parametrize("name", MUTATIONS)
def test_the_histories_find(name):
    rule, replacements = MUTATIONS[name]
    with replaced(replacements()), results_of(SEEDS, LENGTH) as results:
        seed = next((seed for seed, result in results if result.rule == rule), None)
    assert seed is not None, f"None of {len(SEEDS)} histories breaks the rule '{rule}'."
    print(f"{name} is found by history {seed + 1}")
