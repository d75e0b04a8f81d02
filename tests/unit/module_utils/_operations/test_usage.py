import os
import pwd
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base.errors import FleetError
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._contracts.usage import take_rows
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._contracts.usage_exchange import packed, unpacked
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._operations import uninstall, usage
from unit.uses import row

ACCOUNT = pwd.getpwnam("nobody") if os.geteuid() == 0 else pwd.getpwuid(os.geteuid())


@pytest.fixture
def record(monkeypatch):
    """Not in tmp_path, which another account cannot enter."""
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o755)
        path = Path(name, "usage/usage.sqlite")
        monkeypatch.setattr(usage, "USAGE", path)
        monkeypatch.setattr(uninstall, "USAGE", path)
        monkeypatch.setattr(usage, "CONFIG", Path(name, "haproxy.cfg"))
        monkeypatch.setattr(usage, "ROUTER_ACCOUNT", ACCOUNT.pw_name)
        monkeypatch.setattr(usage, "ask_router", lambda _command: None)
        monkeypatch.setattr(usage, "current_router", lambda: None)
        yield path


def take(*rows):
    usage.attend({"take": packed(rows)}, {})


def read():
    return unpacked(usage.attend({"since": ""}, {})["rows"])


def test_a_new_record_belongs_to_the_router(record):
    user = os.geteuid()
    take(row())
    made = {(x.stat().st_uid, x.stat().st_mode & 0o777) for x in (record.parent, *record.parent.iterdir())}
    assert made == {(ACCOUNT.pw_uid, 0o700), (ACCOUNT.pw_uid, 0o600)}
    assert (read(), os.geteuid()) == ([row()], user)


def test_a_gateway_without_its_account_takes_nothing(record, monkeypatch):
    monkeypatch.setattr(usage, "ROUTER_ACCOUNT", "no-such-account")
    with pytest.raises(FleetError, match="has no account"):
        take(row())
    assert not record.parent.exists()


def test_the_router_saves_before_a_read(record, monkeypatch):
    monkeypatch.setattr(usage, "ask_router", lambda command: take(row(key=command)))
    assert read() == [row(key="save")]


def test_a_read_tells_why_there_is_no_record_and_makes_none(record, monkeypatch):
    kinds = [usage.attend({"since": ""}, {})["gateway"]]
    usage.CONFIG.touch()
    kinds.append(usage.attend({"since": ""}, {})["gateway"])
    monkeypatch.setattr(usage, "current_router", lambda: "1")
    kinds.append(usage.attend({"since": ""}, {})["gateway"])
    assert (kinds, record.parent.exists()) == (["not_installed", "earlier_release", "recording"], False)


@pytest.fixture
def run_uninstall(record, monkeypatch):
    """On a host that has nothing else."""

    def nothing(*_arguments, **_options):
        return []

    def run(steps=(), **request):
        monkeypatch.setattr(uninstall, "_steps", lambda *_arguments, **_options: steps)
        usual = {"data_dir": str(record.parent), "remove_models": False, "staying": [], "expendable": []}
        usual.update(preview=False, keeps_gateway=False, remove_usage=False)
        return uninstall.uninstall({**usual, **request}, {})

    monkeypatch.setattr(uninstall, "_heads", nothing)
    monkeypatch.setattr(uninstall, "_remove_empty_folders", nothing)
    monkeypatch.setattr(
        uninstall, "own_copies", SimpleNamespace(data_dirs=nothing, survey=nothing, only_copies=nothing)
    )
    monkeypatch.setattr(uninstall, "prune", SimpleNamespace(remember_data_dirs=nothing, remove_around=nothing))
    monkeypatch.setattr(uninstall.services, "supervisor", SimpleNamespace(stop=nothing, read_definitions=nothing))
    return run


@pytest.mark.parametrize("preview", [False, True])
@pytest.mark.parametrize(
    ("rows", "asked", "fate"),
    [
        ([row()], {}, "kept"),
        ([row()], {"remove_usage": True}, "removed"),
        ([], {}, "removed"),
        ([], {"keeps_gateway": True, "remove_usage": True}, "in use"),
    ],
)
def test_an_uninstall_keeps_a_record_that_has_rows(record, run_uninstall, rows, asked, fate, preview):
    take(*rows)
    done = run_uninstall(preview=preview, **asked)
    assert done["kept_usage"] == (str(record.parent) if fate == "kept" else "")
    assert bool(done["removed"]) == (fate == "removed")
    assert record.parent.exists() == (preview or fate != "removed")


def test_an_uninstall_keeps_a_record_that_it_cannot_read(record, run_uninstall):
    take()
    record.write_text("not a database" * 100)
    assert run_uninstall()["kept_usage"]


def test_an_uninstall_keeps_a_first_row_that_comes_while_it_runs(record, run_uninstall):
    take()
    assert run_uninstall([("the gateway", lambda: take_rows(record, [row()]))])["kept_usage"]


def test_an_uninstall_says_nothing_of_a_record_that_is_not_there(run_uninstall):
    done = run_uninstall(remove_usage=True)
    assert (done["removed"], done["kept_usage"]) == ([], "")
