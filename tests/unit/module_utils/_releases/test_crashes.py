import pytest

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._releases.crashes import cause_of
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._releases.health import explained


def ended(result, code="", status=""):
    return {"time": 0, "release": "r", "result": result, "code": code, "status": status}


@pytest.mark.parametrize(
    ("ending", "log", "fault", "kind", "words"),
    [
        (ended("core-dump", "dumped", "SEGV"), "", None, "crash", "ended by SIGSEGV"),
        (ended("signal", "killed", "KILL"), "", None, "crash", "killed by SIGKILL"),
        (ended("exit-code", "exited", "137"), "", None, "crash", "killed by SIGKILL"),  # in Docker
        (ended("success", "exited", "0"), "", None, "crash", "exited with status 0"),
        (ended("exit-code"), "", None, "crash", "did not start"),
        (ended("oom-kill", "killed", "KILL"), "", None, "memory", "lack of memory"),
        (ended("signal", "killed", "KILL"), "", {"kind": "stuck", "reason": "is stuck"}, "hang", "as it is stuck"),
        (ended("signal", "killed", "KILL"), "", {"kind": "lost_worker", "reason": "has lost w"}, "worker", "lost w"),
        (
            ended("core-dump", "dumped", "ABRT"),
            "Remote RPC server crashed or returned",
            None,
            "worker",
            "lost a worker",
        ),
        (ended("exit-code"), "Failed to connect to 192.0.2.2:31052", None, "worker", "lost a worker"),
        (ended("exit-code", "exited", "1"), "error: invalid device: RPC0", None, "worker", "lost a worker"),
    ],
)
def test_the_cause_of_a_crash(ending, log, fault, kind, words):
    found_kind, cause = cause_of(ending, log, fault)
    assert (found_kind, words in cause) == (kind, True)


def test_a_known_failure_gets_its_advice_and_loses_the_routine_lines():
    log = "0.01.200 I slot released\nMain process exited, code=killed, status=4/ILL"
    crash = explained({"time": 0, "kind": "crash", "cause": "It was ended by SIGILL.", "log": log})
    assert "built for another CPU" in crash["cause"]
    assert crash["log"] == "Main process exited, code=killed, status=4/ILL"
