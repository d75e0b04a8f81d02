import pytest

from unit.states import bare, docker, plan, serving


def with_docker(board, **found):
    return plan({"llama_runtime": "docker"}, bare(board, docker=docker(nvidia_runtime=False, **found)))


@pytest.mark.parametrize(
    ("board", "found", "restarts"),
    [
        ("nvidia", {}, True),
        ("nvidia", {"installed": False, "running": False}, False),
        ("orin-nano-jp6", {"containers": 2}, False),
    ],
)
def test_a_running_docker_is_restarted_for_the_container_toolkit(board, found, restarts):
    planned = with_docker(board, **found)
    assert "nvidia-container-toolkit" in planned.work["packages"]
    assert (planned.problems, "docker_restart" in planned.work) == ([], restarts)


@pytest.mark.parametrize(
    ("found", "cause"),
    [({"containers": 1}, "stop its running containers"), ({"toolkit_offered": False}, "NVIDIA's repository")],
)
def test_a_toolkit_that_cannot_be_had_without_harm_is_refused(found, cause):
    (problem,) = with_docker("nvidia", **found).problems
    assert cause in problem


@pytest.mark.parametrize("is_whole", [True, False])
def test_compilers_are_needed_only_until_the_engine_is_stored_whole(is_whole):
    state = serving() | {"packages": ""}
    state["engines"] = dict.fromkeys(state["engines"], is_whole)
    assert ("g++" in plan({}, state).work["packages"]) == (not is_whole)
