import pytest

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._contracts.recipe import engine_name
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._fleet.plan import plan_fleet
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._resolve.fleet import Fleet
from unit.states import bare, idle, node, plan, resolution, serving

OLD, DOCKER, JETPACK_5 = {"llama_version": "v1.0.0"}, {"llama_runtime": "docker"}, "orin-nano-jp5"


def engine(planned):
    (order,) = planned.work["releases"]
    return order["spec"]["engine"]


def fleet(variables=None, **states):
    return plan_fleet(Fleet({name: node(variables, idle(state)) for name, state in states.items()})).nodes


@pytest.mark.parametrize(
    ("board", "variables", "version"),
    [
        ("orin-nano-jp6", {}, "v1.1.0"),
        (JETPACK_5, {}, "v0.9.0"),
        (JETPACK_5, {"llama_backend": "cpu"}, "v1.1.0"),
        ("cpu", OLD, "v1.0.0"),
    ],
)
def test_a_new_fleet_gets_the_newest_version_that_its_toolkit_compiles(board, variables, version):
    planned = plan(variables, idle(bare(board)))
    assert (engine(planned)["version"], planned.warnings) == (version, [])


@pytest.mark.parametrize("variables", [{}, DOCKER])
def test_a_fleet_keeps_the_old_default_on_an_added_node_too_and_is_told_once(variables):
    old = serving(OLD | variables)
    plans = fleet(variables, added=bare(), a=old, b=serving(OLD | variables))
    assert (plans["a"].steps, plans["b"].steps) == ([], [])
    assert engine(plans["added"]) == old["instances"]["default"]["release"]["spec"]["engine"]
    (warning,) = (each for planned in plans.values() for each in planned.warnings)
    assert "stays on llama.cpp v1.0.0, and the default for new fleets is v1.1.0" in warning


def test_another_change_of_the_engine_keeps_the_version():
    assert engine(plan({"llama_cmake_options": "GGML_OPENMP=OFF"}, serving(OLD)))["version"] == "v1.0.0"


def test_naming_a_version_upgrades_or_ends_the_warning():
    assert engine(plan({"llama_version": "v1.1.0"}, serving(OLD)))["version"] == "v1.1.0"
    assert plan(OLD, idle(serving(OLD))).warnings == []


def test_each_node_of_a_mixed_fleet_keeps_its_own():
    assert [each.steps for each in fleet(a=serving(OLD), b=serving()).values()] == [[], []]


def test_an_engine_that_the_role_build_has_left_is_used():
    built = engine(plan(OLD, bare()))
    assert engine(plan({}, bare(engines={engine_name(built): True}))) == built


@pytest.mark.parametrize(("neighbour", "version"), [("cpu", "v0.9.0"), (JETPACK_5, "v1.0.0")])
def test_an_added_node_with_cuda_11_follows_only_one_that_has_compiled_with_it(neighbour, version):
    assert engine(fleet(a=serving(OLD, neighbour), added=bare(JETPACK_5))["added"])["version"] == version


def test_an_archive_takes_the_version_of_the_nodes_that_have_its_checksum():
    archive = {"llama_engine": "archive", "llama_archive_sha256": "a" * 64}
    plans = fleet(archive, a=serving(OLD | archive), added=bare())
    assert (plans["a"].steps, engine(plans["added"])["version"]) == ([], "v1.0.0")
    assert engine(plan(archive | {"llama_archive_sha256": "b" * 64}, serving(OLD | archive)))["version"] == "v1.1.0"


@pytest.mark.parametrize("variables", [{}, DOCKER])
def test_a_version_that_is_no_longer_named_stays_and_an_added_node_takes_what_most_run(variables):
    named = variables | {"llama_version": "b13000"}
    plans = fleet(variables, a=serving(variables), b=serving(named), c=serving(named), added=bare())
    assert [plans[name].steps for name in "abc"] == [[], [], []]
    assert engine(plans["added"]) == engine(plan(named, bare()))


@pytest.mark.parametrize(("variables", "tag"), [({}, "server-v1.1.0"), (OLD, "server-v1.0.0-b12359-b1b770d")])
def test_the_images_have_upstreams_tags(variables, tag):
    assert engine(plan(DOCKER | variables, bare()))["image"] == f"ghcr.io/ggml-org/llama.cpp:{tag}"


def test_a_version_that_cuda_11_may_not_compile_is_warned_of():
    (warning,) = plan({"llama_version": "v1.1.0"}, idle(bare(JETPACK_5))).warnings
    assert "set llama_version=v0.9.0" in warning


@pytest.mark.parametrize(
    ("board", "quant", "options", "warned"),
    [
        ("agx-orin-jp7", "IQ4_XS", {}, True),
        ("agx-orin-jp7", "Q4_K_M", {}, False),
        ("agx-orin-jp7", "IQ4_XS", {"CMAKE_CUDA_FLAGS": "-Xcicc -O1"}, False),
        ("orin-nano-jp6", "IQ4_XS", {}, False),
    ],
)
def test_iq_quants_are_warned_of_with_cuda_13_2(board, quant, options, warned):
    found = resolution()
    found["files"][0]["name"] = f"model-{quant}.gguf"
    warnings = plan({"llama_cmake_options": options}, idle(bare(board)), found).warnings
    assert ["-Xcicc -O1" in each for each in warnings] == [True] * warned


def test_a_node_with_an_archive_does_not_hold_an_added_node_back():
    archive = {"llama_engine": "archive", "llama_archive_sha256": "a" * 64}
    plans = plan_fleet(Fleet({"a": node(archive, idle(serving(OLD | archive))), "added": node({}, idle(bare()))})).nodes
    assert engine(plans["added"])["version"] == "v1.1.0"
    assert plans["a"].warnings[0].startswith("Part of this fleet stays on llama.cpp v1.0.0")


def test_a_forks_branch_stays_with_that_fork():
    fork = {"llama_source_url": "https://git.example/fork"}
    state = serving(fork | {"llama_version": "my-branch"})
    assert engine(plan({}, state))["version"] == "v1.1.0"
    plans = plan_fleet(Fleet({"a": node(fork, idle(state)), "added": node({}, idle(bare()))})).nodes
    assert (plans["a"].steps, engine(plans["added"])["version"]) == ([], "v1.1.0")
