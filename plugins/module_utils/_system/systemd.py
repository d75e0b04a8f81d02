"""The supervisor of a Linux node."""

from __future__ import annotations

from typing import Sequence

from .process import attempt, run
from .supervisor import JobOptions, ServiceStatus, Supervisor

_PROPERTIES = "LoadState,ActiveState,UnitFileState,MainPID,NRestarts,InvocationID,StateChangeTimestampMonotonic"


class Systemd(Supervisor):
    def status(self, service: str) -> ServiceStatus:
        lines = attempt(["systemctl", "show", f"--property={_PROPERTIES}", "--", service]).stdout.splitlines()
        properties = dict(line.split("=", 1) for line in lines if "=" in line)
        return ServiceStatus(
            state=properties.get("ActiveState", ""),
            exists=properties.get("LoadState") == "loaded",
            enabled=properties.get("UnitFileState") == "enabled",
            process=int(properties.get("MainPID") or 0),
            restarts=int(properties.get("NRestarts") or 0),
            invocation=properties.get("InvocationID", ""),
            masked=properties.get("LoadState") == "masked",
            changed=int(properties.get("StateChangeTimestampMonotonic") or 0) / 1e6 or None,
        )

    def start(self, *services: str, wait: bool = True, required: bool = False) -> None:
        options = [] if wait else ["--no-block"]
        _systemctl("start", *options, *services, required=required)

    def stop(self, *services: str, wait: bool = True, required: bool = False) -> None:
        options = [] if wait else ["--no-block"]
        _systemctl("stop", *options, *services, required=required)

    def restart(self, service: str) -> None:
        _systemctl("restart", service, required=False)

    def enable(self, service: str, required: bool = False) -> None:
        _systemctl("enable", service, required=required)

    def disable(self, service: str, required: bool = False) -> None:
        _systemctl("disable", service, required=required)

    def mask(self, service: str) -> None:
        _systemctl("mask", service, required=False)

    def unmask(self, service: str) -> None:
        _systemctl("unmask", service, required=True)

    def reload(self, service: str) -> None:
        _systemctl("reload", service, required=True)

    def kill(self, service: str) -> None:
        _systemctl("kill", "--kill-who=main", "--signal=KILL", service, required=True)

    def forget_failure(self, service: str) -> None:
        _systemctl("reset-failed", service, required=False)

    def read_definitions(self, required: bool = False) -> None:
        _systemctl("daemon-reload", required=required)

    def run_job(self, service: str, command: Sequence[str], options: JobOptions) -> None:
        properties = [f"--property={setting}" for setting in _job_settings(options)]
        run("systemd-run", "--quiet", "--collect", f"--unit={service}", *properties, *command)

    def log_of_start(self, invocation: str) -> str:
        attempt(["journalctl", "--sync"])
        return _journal(400, f"_SYSTEMD_INVOCATION_ID={invocation}", "+", f"INVOCATION_ID={invocation}")

    def recent_log(self, invocation: str, seconds: int) -> str:
        return _journal(20_000, f"--since=-{seconds}s", f"_SYSTEMD_INVOCATION_ID={invocation}")

    def log_of_service(self, service: str, lines: int) -> str:
        return _journal(lines, "-u", service)


def _systemctl(*arguments: str, required: bool) -> None:
    if required:
        run("systemctl", *arguments, timeout=None)
    else:
        attempt(["systemctl", *arguments], timeout=None)


def _journal(lines: int, *matches: str) -> str:
    return attempt(["journalctl", "--quiet", "--no-pager", "--output=cat", f"--lines={lines}", *matches]).stdout


def _job_settings(options: JobOptions) -> list[str]:
    settings = []
    if options.low_priority:
        settings.append("Nice=10")
    if options.expendable:
        settings.append("OOMScoreAdjust=800")
        # Before version 243, systemd has no such policy, and lets the job go on anyway.
        if attempt(["systemctl", "show", "--property=DefaultOOMPolicy"]).stdout.strip():
            settings.append("OOMPolicy=continue")
    if options.confined:
        settings += ["NoNewPrivileges=yes", "TasksMax=64"]
    if options.cleanup:
        settings += [f"ExecStopPost={' '.join(options.cleanup)}", "TimeoutStopSec=1h"]
    if options.resumes:
        settings.append(f"ExecStopPost=systemctl start --no-block {' '.join(options.resumes)}")
    if options.time_limit:
        settings.append(f"RuntimeMaxSec={options.time_limit}")
    return settings
