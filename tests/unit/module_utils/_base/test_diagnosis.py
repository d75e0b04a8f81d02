import pytest

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base.diagnosis import FAILURES, account_of, explain


@pytest.mark.parametrize("failure", FAILURES, ids=lambda failure: failure.sample)
def test_each_sample_gets_its_own_row_and_no_earlier_one(failure):
    assert explain(failure.sample) == f"{failure.cause}. {failure.fix}."


def test_an_nvmap_line_alone_is_no_failure():
    """Healthy servers log it too."""
    assert explain("NvMapMemAllocInternalTagged: 1075072515 error 12") is None


def test_the_cause_wins_over_the_lines_that_follow_from_it():
    log = (
        "0.00.1 I loading\n0.00.2 E cudaMalloc failed: out of memory\n0.00.3 E exiting due to model loading error\n"
        "x.service: Main process exited, code=exited, status=1/FAILURE"
    )
    told = account_of(log, "x.service")
    assert "do not fit in memory" in told
    assert "I loading" not in told


@pytest.mark.parametrize(
    "earlier", ["W srv unauthorized: Invalid API Key", "E request exceeds the available context size"]
)
def test_a_clients_mistake_is_not_taken_for_the_cause_of_a_later_failure(earlier):
    told = account_of(f"0.00.1 {earlier}\nx.service: Main process exited, code=killed, status=9/KILL", "x.service")
    assert "lack of memory" in told
    assert earlier not in told


def test_an_unknown_failure_shows_the_log_and_where_the_rest_is():
    assert account_of("something new", "x.service") == "  something new\nSee `journalctl -u x.service` on the node."


@pytest.mark.parametrize(
    ("line", "fix"),
    [
        ("CMake Error at ui-assets.cmake:148 (message):\n  UI: current asset files:", "LLAMA_USE_PREBUILT_UI=OFF"),
        ("ggml-cuda.cu:102:10: fatal error: nvml.h: No such file or directory", "a complete toolkit"),
        ('Target "ggml-cuda" links to:\n    CUDA::cublas\n  but the target was not found.', "a complete toolkit"),
    ],
)
def test_a_build_that_lacks_a_part_is_told_which(line, fix):
    assert fix in explain(line)
