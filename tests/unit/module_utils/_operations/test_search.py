import itertools
import random

import pytest

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base.errors import FleetError
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._operations.search import Trials, search

FREE = {"main": 0, "gpu": 0}


def found(effects, noise=0.04, seed=0, extra=None, calls=10**6, prove=lambda _changes: None):
    """`effects` has, for each flag, what it multiplies some kinds by. The machine drifts by a third meanwhile."""
    chance, clock = random.Random(seed), itertools.count()
    spent = [0]

    def measure(changes, kinds, _seed):
        spent[0] = next(clock) + 1
        speeds = {kind: 100 * (1 + min(spent[0], 100) / 300) * chance.lognormvariate(0, noise) for kind in kinds}
        for flag in changes:
            if effects[flag] is None:
                raise FleetError("it crashed")
            speeds = {kind: speed * effects[flag].get(kind, 1) for kind, speed in speeds.items()}
        return speeds

    candidates = [{"changes": {x: "2"}, "only_with": {}, "extra": (extra or {}).get(x, FREE)} for x in effects]
    subject = {"model": "m", "candidates": candidates, "spare": {"main": 10, "gpu": 0}}
    return search(subject, {}, Trials(measure, prove, lambda: calls - spent[0], itertools.count()), lambda _text: None)


def test_much_noise_and_drift_pass_for_a_gain_less_than_once_in_a_hundred_runs():
    useless = {f"--flag-{number}": {} for number in range(15)}
    assert sum(bool(found(useless, 0.08, seed)["changes"]) for seed in range(300)) < 3


def test_a_true_gain_is_nearly_always_found():
    effects = {"--useless": {}, "--good": {"edit": 1.3, "prose": 1.3, "long": 1.3}, "--bad": {"prose": 0.7}}
    assert sum("--good" in found(effects, seed=seed)["changes"] for seed in range(100)) >= 97


def test_each_objection():
    effects = {"--edit": {"edit": 2}, "--trade": {"long": 2, "prose": 0.9}, "--crash": None, "--parallel": {"busy": 2}}
    effects["--large"] = {"prose": 2}
    finding = found(effects, 0.001, extra=dict.fromkeys(("--parallel", "--large"), FREE | {"main": 6}))
    assert finding["changes"].keys() == {"--edit", "--parallel"}
    assert finding["after"]["edit"] / finding["before"]["edit"] == pytest.approx(2, 0.01)
    assert [line.partition(": ")[2] for line in finding["tried"]] == [
        *("faster", "it is 10% slower for prose", "it failed: it crashed", "faster", "it does not fit in memory")
    ]


def test_a_winner_must_pass_the_probe():
    def refuse(_changes):
        raise FleetError("nonsense")

    finding = found({"--fast": {"prose": 2}}, prove=refuse)
    assert (finding["changes"], finding["tried"][-1].endswith("it failed the probe: nonsense")) == ({}, True)


def test_time_is_kept_for_the_last_measurement():
    finding = found({f"--flag-{number}": {"prose": 2} for number in range(9)}, 0.001, calls=34)
    assert (len(finding["changes"]), finding["untried"]) == (2, [f"--flag-{number} 2" for number in range(2, 9)])


def test_too_little_time_for_any_trial_is_no_verdict():
    with pytest.raises(FleetError, match=r"No flag was tried for m, .* needs about 1 min .* llama_calibrate_minutes"):
        found({"--fast": {"prose": 2}}, calls=22)
    assert found({"--fast": {"prose": 2}}, 0.001, calls=23)["changes"] == {"--fast": "2"}
