"""Why a server ended, and whether that counts against its release's probation.

A crash is noted when the supervisor starts the server again by itself. A stop, a restart or a reboot never gets there.
A router outlives its models, so the watchdog finds their crashes in its log.
"""

from __future__ import annotations

import contextlib
import os
import re
import time

from .._base import files
from .._base.errors import FleetError
from .._base.layout import Instance
from .._base.signatures import LOST_WORKER
from .._contracts.history import Crash, CrashKind
from .._system import services
from .._system.supervisor import JobOptions
from . import agents, history, records
from .history import History
from .records import Ending
from .release import Release

STRIKES = 3
KEPT_CRASHES = 5
KEPT_LINES = 40
LOG_SECONDS = 120  # several of the watchdog's looks, so that a late one misses nothing
_ROUTER_LINE = r"(?:[\d.]+ [IW] )?srv +\S+: "  # the lines of its models begin with their port
_MODEL_EXITED = re.compile(_ROUTER_LINE + r"instance name=(?P<name>.+) exited with status (?P<status>-?\d+)")
_MODEL_STOPPED = re.compile(_ROUTER_LINE + r"stopping model instance name=(?P<name>.+)")


def note_ending(instance: Instance) -> None:
    """In the hook that runs after every stop."""
    ending = Ending(
        time=time.time(),
        release=str(files.target_of(instance.active)),
        result=os.environ.get("SERVICE_RESULT", ""),
        code=os.environ.get("EXIT_CODE", ""),
        status=os.environ.get("EXIT_STATUS", ""),
    )
    records.write(instance, "ending", {"invocation": os.environ["INVOCATION_ID"], "ending": ending})


def review_last_start(instance: Instance) -> None:
    """Before each start."""
    ended = records.read(instance, "ending")
    records.clear(instance, "ending")
    release = Release.at(instance.current)
    if not ended or not release or instance.is_worker or ended["ending"]["release"] != str(release.path):
        return
    if not services.supervisor.status(instance.unit).restarts:
        return
    _note(instance, release, _crash_of(instance, release, ended["invocation"], ended["ending"]))


def review_models(instance: Instance, release: Release, invocation: str) -> None:
    """At each of the watchdog's looks at a router."""
    log = release.without_secrets(services.supervisor.recent_log(invocation, LOG_SECONDS))
    exits, noted = exits_of_models(log, time.time()), records.read(instance, "models").get("exits", [])
    records.write(instance, "models", {"exits": list(exits)})
    for line, crash in exits.items():
        if crash and line not in noted:
            _note(instance, release, crash)


def exits_of_models(log: str, now: float) -> dict[str, Crash | None]:
    """By the line that tells of it. The router kills a model that it stops too early, which is no crash."""
    exits: dict[str, Crash | None] = {}
    lines, stopping = log.splitlines(), set()
    for index, line in enumerate(lines):
        if stop := _MODEL_STOPPED.fullmatch(line):
            stopping.add(stop["name"])
        elif end := _MODEL_EXITED.fullmatch(line):
            exits[line] = None
            if end["status"] != "0" and end["name"] not in stopping:
                cause = f"The process of the model {end['name']} ended with status {end['status']}."
                exits[line] = Crash(time=now, kind="crash", cause=cause, log=_end_of(lines[: index + 1]))
            stopping.discard(end["name"])
    return exits


def _note(instance: Instance, release: Release, crash: Crash) -> None:
    past = history.of_release(release)
    past["crashes"] = [*past.get("crashes", []), crash][-KEPT_CRASHES:]
    # After a reboot, the first starts may fail only because a GPU or an address is not there yet.
    has_answered = bool(records.read(instance, "answered"))
    is_strike = has_answered and crash["kind"] != "worker" and _is_on_probation(past)
    if is_strike:
        past["strikes"] = past.get("strikes", 0) + 1
    with contextlib.suppress(OSError, FleetError):  # a full disk must not keep the server from starting
        history.write(release, past)
        if is_strike and has_failed_probation(past):
            _end_probation(instance)


def has_failed_probation(past: History) -> bool:
    return past.get("strikes", 0) >= STRIKES and "outcome" not in past


def _is_on_probation(past: History) -> bool:
    if "change" not in past:
        return False
    age = history.age_of(past["change"]["moment"])
    return age is not None and age < past["change"]["probation"]


def _end_probation(instance: Instance) -> None:
    """As a job, since it restarts the unit that this hook belongs to."""
    agent, unit = str(agents.running()), f"llamafleet-job-probation-{instance.name}.service"
    services.supervisor.run_job(unit, [agent, "end-probation", instance.name], JobOptions(cleanup=[agent, "recover"]))


def _crash_of(instance: Instance, release: Release, invocation: str, ending: Ending) -> Crash:
    log = release.without_secrets(services.supervisor.log_of_start(invocation))
    killed = records.read(instance, "killed")
    kind, cause = cause_of(ending, log, killed["fault"] if killed.get("invocation") == invocation else None)
    return Crash(time=ending["time"], kind=kind, cause=cause, log=_end_of(log.splitlines()))


def _end_of(lines: list[str]) -> str:
    return "\n".join(line[:300] for line in lines[-KEPT_LINES:])


def cause_of(ending: Ending, log: str, fault: records.Fault | None) -> tuple[CrashKind, str]:
    """`fault` is what the watchdog found, if that has ended the server."""
    if fault:
        kind: CrashKind = "worker" if fault["kind"] == "lost_worker" else "hang"
        return kind, f"The watchdog ended it, as it {fault['reason']}."
    if ending["result"] == "oom-kill":
        return "memory", "The kernel killed it for lack of memory. Lower llama_ctx_size, or stop other programs."
    if re.search(LOST_WORKER, log):
        return "worker", "It lost a worker."
    if (
        ending["status"] in ("KILL", "137")
        and ending["result"] in ("signal", "exit-code")
        and "llamafleet: ending" not in log
    ):
        return "crash", "It was killed by SIGKILL. If nobody sent that, `sudo dmesg` shows whether memory ran out."
    if ending["code"] in ("killed", "dumped") and ending["status"] != "KILL":
        return "crash", f"It was ended by SIG{ending['status']}."
    if ending["code"] == "exited":
        return "crash", f"It exited with status {ending['status']}."
    return "crash", "It did not start."
