import pytest

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base import files, layout
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._releases import health
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._releases.release import Release
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._system import jobs, services
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._system.supervisor import ServiceStatus
from unit.states import serving


@pytest.fixture
def instance(tmp_path, monkeypatch):
    monkeypatch.setattr(layout, "RUN", tmp_path)
    monkeypatch.setattr(services.supervisor, "log_of_start", {"last": "E cudaMalloc failed: out of memory"}.get)
    return layout.Instance("default")


def problem_of(instance, state):
    spec = serving({"llama_data_dir": "/nonexistent"})["instances"]["default"]["release"]["spec"]
    release = Release(instance.releases / "one", {"spec": spec})
    return health.examine(instance, release, ServiceStatus(state))["trouble"]


@pytest.mark.parametrize("state", ["activating", "deactivating"])
def test_a_crash_loop_is_diagnosed_in_each_of_its_phases(instance, state):
    files.save(instance.run / "exit.json", {"invocation": "last"})
    assert problem_of(instance, state)["kind"] == "crashing"
    assert problem_of(instance, state)["message"].startswith("It keeps failing:\n  E cudaMalloc failed")


def test_a_server_that_was_stopped_is_not_failing(instance):
    assert problem_of(instance, "deactivating") == {
        "kind": "changing",
        "message": "llamafleet@default.service is deactivating.",
    }
    files.save(instance.run / "exit.json", {"invocation": "last"})
    assert problem_of(instance, "inactive") == {"kind": "stopped", "message": "llamafleet@default.service is inactive."}


@pytest.mark.parametrize(("kind", "work"), [("calibration", "calibrate.yml's trials"), ("engine", "needs its memory")])
def test_a_job_that_has_stopped_a_server_is_named_while_it_runs(instance, monkeypatch, kind, work):
    job, units = jobs.Job(f"{kind}-1"), {}
    monkeypatch.setattr(services.supervisor, "status", lambda unit: ServiceStatus(units.get(unit, "inactive")))
    monkeypatch.setattr(services.supervisor, "run_job", lambda unit, *_rest: units.update({unit: "active"}))
    job.start({"pause": ["default"], "seconds": 60}, {}, "agent")
    assert work in problem_of(instance, "inactive")["message"]
    assert problem_of(layout.Instance("other"), "inactive")["kind"] == "stopped"
    units.clear()
    assert problem_of(instance, "inactive")["kind"] == "stopped"
