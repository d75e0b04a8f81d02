"""Find faster flags, one change at a time. Only two measurements that were taken side by side are ever compared."""

from __future__ import annotations

import math
import statistics
from typing import Callable, Iterator, NamedTuple, Sequence

from .._base.errors import FleetError
from .._contracts.calibration import KINDS, Candidate, Changes, Finding, Speeds, Subject
from .._contracts.jobs import Report
from .._contracts.spec import PlannedMemory

ROUNDS, LAST_ROUNDS = 4, 7
LEAST_GAIN, MOST_COST = 1.05, 0.95
STANDARD_ERRORS, LAST_STANDARD_ERRORS = 2.5, 4  # by which a gain must exceed nothing
ALONE = ("edit", "prose", "long")

Measure = Callable[[Changes, Sequence[str], int], Speeds]  # the flags, the kinds, and a seed for the prompts
Pair = Sequence[Speeds]  # without a change, and with it


class Trials(NamedTuple):
    measure: Measure
    prove: Callable[[Changes], None]  # raises FleetError unless it passes the probe
    seconds_left: Callable[[], float]
    seeds: Iterator[int]


def search(subject: Subject, running: Changes, trials: Trials, report: Report) -> Finding:
    finding = Finding(changes={}, before={}, after={}, tried=[], untried=[])
    began = trials.seconds_left()
    finding["before"] = _baseline(subject, trials)
    trial_seconds = 2 * (began - trials.seconds_left()) * (ROUNDS + LAST_ROUNDS)  # with the confirmation of a winner
    best: list[Candidate] = []
    for number, candidate in enumerate(subject["candidates"], 1):
        now = {**running, **_joined(best)}
        if candidate["changes"].items() <= now.items() or not candidate["only_with"].items() <= now.items():
            continue
        spelt = " ".join(f"{flag} {value}" for flag, value in candidate["changes"].items())
        if trials.seconds_left() < trial_seconds:
            finding["untried"].append(spelt)
            continue
        report(f"{subject['model']}: trying {spelt}, then up to {len(subject['candidates']) - number} more")
        rival = [*(each for each in best if each["changes"].keys() != candidate["changes"].keys()), candidate]
        fits = _fit(rival, subject["spare"])
        objection = _compare(_joined(best), _joined(rival), ROUNDS, trials)[0] if fits else "it does not fit in memory"
        finding["tried"].append(f"{spelt}: {objection or 'faster'}")
        best = best if objection else rival
    if finding["untried"] and not finding["tried"]:
        needed = math.ceil((began - trials.seconds_left() + trial_seconds) / 60)
        raise FleetError(
            f"No flag was tried for {subject['model']}, as the first trial needs about {needed} min on this node, "
            f"and there were {began / 60:.0f}. Raise llama_calibrate_minutes."
        )
    if best:
        report(f"{subject['model']}: measuring the winners again")
        _confirm(finding, _joined(best), trials)
    return finding


def _baseline(subject: Subject, trials: Trials) -> Speeds:
    try:
        return trials.measure({}, ALONE, next(trials.seeds))
    except FleetError as error:
        advice = "" if trials.seconds_left() else " Raise llama_calibrate_minutes."
        raise FleetError(f"{subject['model']} could not be measured as it is. {error}{advice}") from None


def judge(pairs: Sequence[Pair]) -> str:
    """Why a change is not kept, or nothing."""
    ratios = {kind: [after[kind] / before[kind] for before, after in pairs] for kind in pairs[0][0]}
    if not any(map(_is_a_gain, ratios.values())):
        return "no gain above the noise"
    worst = min(ratios, key=lambda kind: statistics.median(ratios[kind]))
    if (ratio := statistics.median(ratios[worst])) < MOST_COST:
        return f"it is {1 - ratio:.0%} slower for {KINDS[worst]}"
    return ""


def _is_a_gain(ratios: Sequence[float]) -> bool:
    logs = [math.log(each) for each in ratios]
    noise = statistics.stdev(logs) / math.sqrt(len(logs)) if len(logs) > 1 else math.inf
    return (
        min(ratios) > 1
        and statistics.median(ratios) >= LEAST_GAIN
        and statistics.mean(logs) > (STANDARD_ERRORS if len(logs) <= ROUNDS else LAST_STANDARD_ERRORS) * noise
    )


def _compare(base: Changes, rival: Changes, rounds: int, trials: Trials) -> tuple[str, list[Pair]]:
    """The order alternates, which cancels a drift and saves every other load of the model."""
    kinds = [*ALONE, *(["busy"] if base.get("--parallel") != rival.get("--parallel") else [])]
    pairs: list[Pair] = []
    try:
        while len(pairs) < rounds and _may_gain(pairs):
            seed, step = next(trials.seeds), -1 if len(pairs) % 2 else 1
            pairs.append([trials.measure(each, kinds, seed) for each in [base, rival][::step]][::step])
    except FleetError as error:
        return f"it failed: {error}" if trials.seconds_left() else "the time ran out", pairs
    return judge(pairs), pairs


def _may_gain(pairs: Sequence[Pair]) -> bool:
    return not pairs or any(all(after[kind] > 1.02 * before[kind] for before, after in pairs) for kind in pairs[0][0])


def _confirm(finding: Finding, winners: Changes, trials: Trials) -> None:
    """The best of many tries looks better than it is, so the figures come from new ones."""
    objection, pairs = _compare({}, winners, LAST_ROUNDS, trials)
    try:
        if not objection:
            trials.prove(winners)
    except FleetError as error:
        objection = f"it failed the probe: {error}"
    if objection:
        finding["tried"].append(f"the winners together, measured again: {objection}")
        return
    before, after = ({kind: statistics.median(each[kind] for each in side) for kind in side[0]} for side in zip(*pairs))
    finding.update({"changes": winners, "before": before, "after": after})


def _fit(candidates: Sequence[Candidate], spare: PlannedMemory) -> bool:
    main, gpu = sum(x["extra"]["main"] for x in candidates), sum(x["extra"]["gpu"] for x in candidates)
    return main <= spare["main"] and gpu <= spare["gpu"]


def _joined(candidates: Sequence[Candidate]) -> Changes:
    return {flag: value for each in candidates for flag, value in each["changes"].items()}
