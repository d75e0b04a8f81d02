from types import SimpleNamespace

import pytest

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base import layout
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._releases import watchdog
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._releases.watchdog import observe
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._server.client import ProbeError
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._system import services
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._system.supervisor import ServiceStatus


def activity(requests=0, decoded=0, asleep=False):
    return {"asleep": asleep, "requests": requests, "decoded": decoded}


@pytest.mark.parametrize(
    ("looks", "stalled_since"),
    [
        ([activity(), activity()], None),
        ([activity(asleep=True)] * 2, None),
        ([activity(1, 5), activity(1, 6), activity(1, 7)], None),
        ([activity(1, 5), activity(1, 5), activity(1, 5)], 2),
        ([activity(), None, None], 2),
        ([activity(1, 5), None, activity(1, 5)], 2),
        ([activity(1, 5), None, activity(1, 6)], None),
    ],
    ids=["idle", "asleep", "busy", "frozen counter", "silent", "silent, then no further", "silent, then further"],
)
def test_what_counts_as_a_stall(looks, stalled_since):
    seen = None
    for now, look in enumerate(looks, start=1):
        seen = observe(seen, "start", look, now)
    assert seen["stalled_since"] == stalled_since


def test_a_restart_begins_afresh():
    assert observe(observe(None, "first", None, 1), "second", None, 500)["stalled_since"] == 500


@pytest.mark.parametrize(
    ("log", "answers", "killed"),
    [
        ("all slots are idle", [], False),
        ("srv send_error: task id = 3, error: Compute error.", [False, False], True),
        ("srv send_error: task id = 3, error: the request exceeds the context", [True], False),
        ("got exception: out of memory", [False, True], False),
    ],
    ids=["no error, so no probe", "fails every request", "a client's own mistake", "fails once"],
)
def test_a_server_that_fails_every_request_is_ended(tmp_path, monkeypatch, log, answers, killed):
    logs, answers, commands = iter([log]), list(answers), []

    def probe(*_arguments, **_options):
        if not answers.pop(0):
            raise ProbeError("server_error", "500")

    server = SimpleNamespace(activity=lambda _seconds: activity())
    spec = {"alias": "tiny", "stall_timeout": 300}
    release = SimpleNamespace(spec=spec, served=[spec], server=lambda: server)
    monkeypatch.setattr(layout, "RUN", tmp_path)
    monkeypatch.setattr(watchdog.Release, "at", lambda _link: release)
    monkeypatch.setattr(watchdog, "probe", probe)
    monkeypatch.setattr(services.supervisor, "recent_log", lambda *_since: next(logs, ""))
    monkeypatch.setattr(services.supervisor, "status", lambda _unit: ServiceStatus("active", process=7))
    monkeypatch.setattr(services.supervisor, "kill", lambda _unit: commands.append("kill"))
    for _ in range(2):
        watchdog.watch(layout.Instance("default"))
    assert (commands, answers) == (["kill"] if killed else [], [])
