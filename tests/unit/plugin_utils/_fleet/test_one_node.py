import pytest

from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._settings.scope import NODE_ROLES, scope_of
from unit.states import bare, fail, flags, plan, resolution, serving

ASKED = "The Hub was asked."
ARCHIVE = {"llama_engine": "archive", "llama_archive_url": "https://x.example/a.tgz", "llama_archive_sha256": "a" * 64}


def test_a_bare_orin_gets_a_cuda_build_and_a_named_device():
    planned = plan({}, bare("orin-nano-jp6"))
    assert planned.problems == []
    assert set(planned.work) >= {"packages", "account", "agent", "engines", "models", "units", "releases"}
    assert planned.work["releases"][0]["spec"]["engine"]["cmake_options"]["CMAKE_CUDA_ARCHITECTURES"] == "87-real"
    assert flags(planned).items() >= {"--device": "CUDA0", "--n-gpu-layers": "all", "--fit": "off"}.items()


@pytest.mark.parametrize("variables", [{}, ARCHIVE, {"llama_runtime": "docker"}])
def test_a_node_that_is_as_it_should_be_has_no_work_and_asks_no_hub(variables):
    planned = plan(variables, serving(variables), ASKED)
    assert (planned.work, planned.steps, planned.problems) == ({}, [], [])


def test_an_archive_needs_no_compiler():
    assert plan(ARCHIVE, bare()).work["packages"] == ["libgomp1", "libssl3"]


def test_a_change_of_flags_is_a_release_and_nothing_else():
    planned = plan({"llama_parallel": 2, "llama_ctx_size": "4k"}, serving())
    assert set(planned.work) == {"releases", "switch"}
    assert "for a change of --ctx-size, --parallel" in planned.steps[0]
    assert "--ctx-size 8192\n" in planned.diff[0]["after"]


def test_a_server_that_runs_but_does_not_answer_is_restarted():
    planned = plan({}, fail(serving(), "It hangs.", invocation="i1"))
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
    assert "SECRET" not in repr(planned)


def test_a_compile_needs_apt():
    state = bare()
    state["hardware"] = state["hardware"] | {"apt": False}
    (problem,) = plan({}, state).problems
    assert "no apt" in problem


def test_an_archive_needs_no_apt():
    state = bare()
    state["hardware"] = state["hardware"] | {"apt": False}
    planned = plan(ARCHIVE, state)
    assert (planned.problems, planned.work.get("packages")) == ([], None)


def test_the_problems_of_engine_model_and_keys_come_together():
    state = serving()
    state["instances"]["default"]["release"]["key_tags"] = ["ANOTHER"]
    state["instances"]["default"]["engine_fingerprint"] = None
    variables = {"llama_engine": "existing", "llama_engine_path": "/opt/none", "llama_model": "a/b:Q8_0"}
    told = " ".join(plan(variables, state, ASKED).problems)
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


NOTHING = {"llama_model": "", "llama_api_key": ""}
BASICS = {"account", "folders", "agent"}


@pytest.mark.parametrize(
    ("role", "variables", "work"),
    [
        ("prerequisites", NOTHING, {"packages"}),
        ("build", NOTHING | {"llama_port": "http"}, {"packages", "engines"}),
        ("build", NOTHING | {"llama_runtime": "docker"}, set()),
        ("runtime", NOTHING | {"llama_runtime": "docker"}, {"packages", "docker_start", "images"}),
        ("runtime", NOTHING, set()),
        ("model", {"llama_api_key": "", "llama_engine": "archive", "llama_backend": "gpu"}, {"models"}),
        ("tuning", NOTHING, set()),
        ("service", {}, {"packages", "engines", "models", "units", "releases", "switch"}),
    ],
)
def test_a_role_asks_only_for_what_it_needs_and_does_only_its_share(role, variables, work):
    planned = plan(variables, bare(), roles=[role])
    assert (planned.problems, set(planned.work)) == ([], BASICS | work)


@pytest.mark.parametrize(
    ("role", "mistake", "told"),
    [
        ("build", {"llama_engine": "archive"}, "llama_archive_sha256"),
        ("build", {"llama_verison": "v1"}, "Did you mean llama_version?"),
        ("model", {"llama_model": ""}, "No model is named"),
        ("service", {"llama_api_key": ""}, "llama_api_key is empty"),
    ],
)
def test_a_role_is_refused_for_a_mistake_in_its_own_settings(role, mistake, told):
    (problem,) = plan(mistake, bare(), roles=[role]).problems
    assert told in problem


def test_a_model_that_is_misspelt_gives_one_message():
    planned = plan({"llama_model": "models/x.gguf"}, serving())
    assert (len(planned.problems), planned.warnings) == (1, [])


def test_what_no_release_will_use_in_this_run_is_reserved_once():
    tomorrow, found = {"llama_model": "lab/next-GGUF"}, resolution()
    found["files"][0]["sha256"] = "next"
    state = serving()
    assert "reserve" not in plan(tomorrow, state, found).work["models"][0]["request"]
    planned = plan(tomorrow, state, found, roles=["model"])
    (want,) = planned.work["models"]
    assert (want["request"]["reserve"], set(planned.work)) == (True, {"models"})
    state["models"]["next"] = True
    state["pins"].append(want["request"]["models"][0]["pin"])
    assert plan(tomorrow, state, roles=["model"]).steps == ["keep lab/next-GGUF for a later run"]
    state["reserved"].append("next")
    assert plan(tomorrow, state, roles=["model"]).work == plan({}, state, roles=["build", "model"]).work == {}


@pytest.mark.parametrize("role", ["build", "model"])
def test_a_skipped_role_is_missed_only_where_it_has_work(role):
    scope = scope_of(NODE_ROLES, skipped=[role])
    assert f"leaves out the role {role}" in plan({}, bare(), roles=scope).problems[0]
    assert plan({"llama_parallel": 2}, serving(), roles=scope).problems == []


def with_an_older_agent():
    state = serving()
    state["agents"].update(stored=["agent-old"], shared="agent-old")
    state["instances"]["default"]["release"]["agent"] = "agent-old"
    return state


def test_a_new_agent_is_tried_on_each_server_before_it_is_shared():
    planned = plan({}, with_an_older_agent())
    assert (planned.pending, planned.work["agent"]["share"], "share_agent" in planned.work) == (
        ["default"],
        False,
        True,
    )
    assert "for a change of the agent" in planned.steps[1]


def test_a_role_that_restarts_nothing_shares_no_new_agent():
    work = plan({}, with_an_older_agent(), roles=["model"]).work
    assert (list(work), work["agent"]["share"]) == (["agent"], False)
