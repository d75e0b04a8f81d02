"""The simulation cannot drift from real hosts unseen: after each run of a history, both must show the same."""

import pytest

from simulation import replay
from simulation.machines.llama_server import BAD


def has_a_failed_trial(history):
    return any(settings.get("args") == BAD for run in history.runs for _host, settings in run.edits)


def uses(history, setting):
    return any(settings.get(setting) for run in history.runs[1:] for _host, settings in run.edits)


def plays(history, playbook):
    return any(run.playbook == playbook for run in history.runs)


KINDS = {
    "a failed trial behind a gateway on a node": lambda history: (
        history.gateways == ("a",) and has_a_failed_trial(history) and uses(history, "alias")
    ),
    "a rollback and a fault behind a gateway of its own": lambda history: (
        history.gateways == ("gate",) and plays(history, "rollback") and any(run.faults for run in history.runs)
    ),
    "maintenance and a power cut without a gateway": lambda history: (
        not history.gateways and uses(history, "state") and any(run.then_reboot for run in history.runs)
    ),
}


@pytest.mark.parametrize("kind", KINDS)
def test_real_hosts_do_as_simulated_ones(kind, tmp_path):
    history = replay.first_history(KINDS[kind])
    expected = replay.simulated(history)
    for number, (outcome, output) in enumerate(replay.on_lab_hosts(history, tmp_path), 1):
        assert outcome == expected[number - 1], f"They differ after run {number}.\n{history}\n{output[-3000:]}"
    assert number == len(expected)
