import subprocess

import pytest

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base.errors import FleetError
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._system.supervisor import ServiceStatus
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._system.systemd import Systemd


def answer_with(monkeypatch, text, status=0):
    monkeypatch.setattr(subprocess, "run", lambda argv, **_options: subprocess.CompletedProcess(argv, status, text))


def test_the_status_of_a_running_service(monkeypatch):
    shown = "MainPID=412\nNRestarts=2\nLoadState=loaded\nActiveState=active\nUnitFileState=enabled\nInvocationID=ab12\n"
    answer_with(monkeypatch, shown)
    assert Systemd().status("a.service") == ServiceStatus("active", True, True, 412, 2, "ab12")


def test_a_service_tells_when_it_stopped(monkeypatch):
    answer_with(monkeypatch, "LoadState=loaded\nActiveState=inactive\nStateChangeTimestampMonotonic=12500000\n")
    assert Systemd().status("a.service").changed == 12.5


def test_a_service_that_does_not_exist(monkeypatch):
    answer_with(monkeypatch, "MainPID=0\nLoadState=not-found\nActiveState=inactive\nUnitFileState=\nInvocationID=\n")
    assert Systemd().status("a.service") == ServiceStatus()


def test_only_a_required_change_fails(monkeypatch):
    answer_with(monkeypatch, "Unit a.service not loaded.", 5)
    Systemd().stop("a.service")
    with pytest.raises(FleetError, match="not loaded"):
        Systemd().stop("a.service", required=True)
