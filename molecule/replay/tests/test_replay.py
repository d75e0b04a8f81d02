"""The simulation cannot drift from real hosts unseen: after each run of a history, both must show the same."""

from simulation import replay
from simulation.machines.llama_server import BAD


def has_a_failed_trial(history):
    return any(settings.get("args") == BAD for run in history.runs for _host, settings in run.edits)


def uses(history, setting):
    return any(settings.get(setting) for run in history.runs[1:] for _host, settings in run.edits)


def replays(tmp_path, is_wanted, changes):
    history, expected = replay.first_history(is_wanted, changes)
    played = zip(replay.on_lab_hosts(history, tmp_path), expected, strict=True)
    for number, ((outcome, output), simulated) in enumerate(played, 1):
        assert outcome == simulated, f"They differ after run {number}.\n{history}\n{output[-3000:]}"


def test_a_failed_trial_behind_a_gateway_on_a_node(tmp_path):
    def is_wanted(history):
        return history.gateways == ("a",) and has_a_failed_trial(history)

    replays(tmp_path, is_wanted, changes=1)


def test_a_rollback_with_an_unreachable_host_behind_a_gateway_of_its_own(tmp_path):
    def is_wanted(history):
        return history.gateways == ("gate",) and any(run.playbook == "rollback" and run.faults for run in history.runs)

    replays(tmp_path, is_wanted, changes=2)


def test_a_change_of_named_keys_behind_a_gateway(tmp_path):
    def is_wanted(history):
        later = [settings.get("api_key") for run in history.runs[1:] for _host, settings in run.edits]
        return bool(history.gateways) and any(isinstance(keys, dict) for keys in later)

    replays(tmp_path, is_wanted, changes=1)


def test_maintenance_and_a_power_cut_without_a_gateway(tmp_path):
    def is_wanted(history):
        return not history.gateways and uses(history, "state") and any(run.then_reboot for run in history.runs)

    replays(tmp_path, is_wanted, changes=2)
