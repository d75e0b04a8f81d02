import pytest

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._releases.crashes import cause_of, exits_of_models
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


def test_only_a_model_that_ended_unasked_and_badly_has_crashed():
    log = """\
0.01.000.000 I srv        unload: stopping model instance name=chat
0.01.100.000 I srv           run: instance name=chat exited with status 1
0.02.000.000 I srv           run: instance name=coder exited with status 0
[40123] 0.00.100.000 I srv           run: instance name=quoted exited with status 1
[40123] CUDA error: out of memory
0.03.000.000 I srv           run: instance name=chat exited with status -6
0.04.000.000 I srv           run: instance name=modèle deux exited with status 1
"""
    crashes = [crash for crash in exits_of_models(log, 5).values() if crash]
    assert [crash["cause"] for crash in crashes] == [
        "The process of the model chat ended with status -6.",
        "The process of the model modèle deux ended with status 1.",
    ]
    assert "out of memory" in crashes[0]["log"]
    assert "deux" not in crashes[0]["log"]
