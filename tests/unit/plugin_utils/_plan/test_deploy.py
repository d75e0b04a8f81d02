import json

import pytest

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base.errors import FleetError
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._plan.deploy import make_plan
from unit import nodes
from unit.states import bare, flags, plan, serving

ARCHIVE = {"llama_engine": "archive", "llama_archive_url": "https://x.example/a.tgz", "llama_archive_sha256": "a" * 64}


def refuse(*_):
    raise FleetError("The Hub was asked.")


def test_a_bare_orin_gets_a_cuda_build_and_a_named_device():
    planned = plan({}, bare("orin-nano-jp6"))
    assert planned.problems == []
    assert set(planned.work) >= {"packages", "account", "agent", "engines", "models", "units", "releases"}
    assert planned.work["releases"][0]["spec"]["engine"]["cmake_options"]["CMAKE_CUDA_ARCHITECTURES"] == "87-real"
    assert flags(planned).items() >= {"--device": "CUDA0", "--n-gpu-layers": "all", "--fit": "off"}.items()


@pytest.mark.parametrize("variables", [{}, ARCHIVE, {"llama_runtime": "docker"}])
def test_a_node_that_is_as_it_should_be_has_no_work_and_asks_no_hub(variables):
    planned = make_plan(nodes.settings(variables), serving(variables), refuse)
    assert (planned.work, planned.steps, planned.problems) == ({}, [], [])


def test_an_archive_needs_no_compiler():
    assert plan(ARCHIVE, bare()).work["packages"] == ["libgomp1", "libssl3"]


def test_a_change_of_flags_is_a_release_and_nothing_else():
    planned = plan({"llama_parallel": 2, "llama_ctx_size": "4k"}, serving())
    assert set(planned.work) == {"releases", "switch"}
    assert "for a change of --ctx-size, --parallel" in planned.steps[0]
    assert "--ctx-size 8192\n" in planned.diff[0]["after"]


def test_a_server_that_runs_but_does_not_answer_is_restarted():
    state = serving()
    state["instances"]["default"].update(probe=None, problem="It hangs.", invocation="i1")
    planned = plan({}, state)
    assert planned.work["switch"]["failing"] == {"default": "i1"}
    assert "It hangs." in planned.steps[0]


def test_a_plan_holds_no_secret():
    secrets = {
        "llama_api_key": "SECRET",
        "llama_hf_token": "SECRET",
        "llama_env": {"A": "SECRET"},
        "llama_model": "https://user:SECRET@x.example/m.gguf?key=SECRET",
        "llama_source_url": "https://user:SECRET@git.example/llama.cpp",
    }
    planned = plan(secrets, bare())
    assert "releases" in planned.work
    assert "SECRET" not in json.dumps(vars(planned))


@pytest.mark.parametrize(
    ("change", "message"),
    [({"system": "Darwin"}, "macOS"), ({"systemd": False}, "systemd"), ({"apt": False}, "no apt")],
)
def test_an_unsupported_system_is_refused(change, message):
    state = bare()
    state["hardware"] = state["hardware"] | change
    (problem,) = plan({}, state).problems
    assert message in problem


def test_an_archive_needs_no_apt():
    state = bare()
    state["hardware"] = state["hardware"] | {"apt": False}
    planned = plan(ARCHIVE, state)
    assert (planned.problems, planned.work.get("packages")) == ([], None)


def test_the_problems_of_engine_model_and_keys_come_together():
    state = serving()
    state["instances"]["default"]["release"]["locks_out"] = True
    state["instances"]["default"]["engine_fingerprint"] = None
    variables = {"llama_engine": "existing", "llama_engine_path": "/opt/none", "llama_model": "a/b:Q8_0"}
    told = " ".join(make_plan(nodes.settings(variables), state, refuse).problems)
    assert all(each in told for each in ("llama_replace_keys", "llama_engine_path", "The Hub was asked."))


def test_a_key_that_went_missing_does_not_open_a_loopback_server():
    (problem,) = plan({"llama_host": "127.0.0.1", "llama_api_key": ""}, serving()).problems
    assert "llama_allow_anonymous" in problem


def test_instances_with_one_engine_and_model_share_the_work():
    planned = plan({"llama_instances": {"a": {}, "b": {"port": 8081}}}, bare(instances="ab"))
    assert [len(each) for each in (planned.work["engines"], planned.work["models"])] == [1, 1]
    assert len(planned.work["releases"]) == 2


def test_a_jetsons_docker_is_given_nvidias_runtime():
    planned = plan({"llama_runtime": "docker"}, bare("orin-nano-jp6"))
    assert planned.work["docker_nvidia"]
    assert planned.work["packages"] == ["docker.io", "nvidia-container-toolkit"]
