import pytest

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._releases.watchdog import observe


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
