import os
import subprocess

import pytest

import lab
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base import layout
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base.errors import FleetError, OutOfReachError
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._engines import compile
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._engines.compile import compile_engine, first_errors
from unit.module_utils.model_fakes import dead_url

RECIPE = {"backend": "cpu", "environment": {}, "pip_cmake": None, "setup_script": None, "cmake_options": {"A": "b c"}}
CMAKE = """#!/bin/sh
mkdir -p build/bin
touch build/build.ninja
printf '%s\\n' "$@" >> build/bin/arguments
cp src/server.cpp build/bin/llama-server
[ "$1" = --build ] || exit 0
echo '[1/2] Building'
! grep error: src/server.cpp
"""
NOISE = ["[1/9] Building a.o", "a.cpp:1: warning: no error: here", "FAILED: b.o", "g++ -Werror " + "-I/x " * 200]


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """Its folder, and the commit of each tag."""
    folder, commits = tmp_path_factory.mktemp("repository"), {}

    def git(*arguments):
        command = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.com", *arguments]
        return subprocess.check_output(command, cwd=folder, text=True, env={"PATH": os.environ["PATH"]}).strip()

    git("init", "--quiet")
    (folder / "CMakeLists.txt").touch()
    for tag, text in {"v1.0.0": "first", "b100": "second", "broken": "server.cpp:1:1: error: expected ';'"}.items():
        (folder / "server.cpp").write_text(text)
        git("add", ".")
        git("commit", "--message", tag)
        git("tag", "--annotate", "--message", tag, tag)
        commits[tag] = git("rev-parse", "HEAD")
    return str(folder), commits


@pytest.fixture
def build(tmp_path, monkeypatch):
    """Compiles into tmp_path/engine, with real git and a stand-in for CMake."""
    (tmp_path / "cmake").write_text(CMAKE)
    (tmp_path / "cmake").chmod(0o755)
    monkeypatch.setattr(compile, "PATH", f"{tmp_path}:{os.defpath}")
    monkeypatch.setattr(layout, "RUN", tmp_path / "run")
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def run(url, version, report=print, **recipe):
        recipe = RECIPE | recipe | {"version": version, "source": "anywhere"}
        return compile_engine(recipe, url, 3, tmp_path / "cache", tmp_path / "engine", report)

    return run


@pytest.mark.parametrize("spell", [lambda _: "v1.0.0", lambda commit: commit, lambda commit: commit[:7]])
def test_a_tag_or_a_full_or_short_commit_is_built(repository, build, tmp_path, spell):
    url, commits = repository
    assert build(url, spell(commits["v1.0.0"])) == commits["v1.0.0"]
    assert (tmp_path / "engine/llama-server").read_text() == "first"
    assert not (tmp_path / "cache/build").exists()


def test_options_reach_cmake_whole_through_a_setup_script(repository, build, tmp_path):
    (tmp_path / "setvars.sh").write_text("[ $# = 0 ]\n")
    reports = []
    build(repository[0], "b100", reports.append, setup_script=str(tmp_path / "setvars.sh"))
    assert (
        "\n-DA=b c\n--build\nbuild\n--parallel\n3\n--target\nllama-server\n"
        in (tmp_path / "engine/arguments").read_text()
    )
    assert reports[-1] == "compiling, 3 at a time: 50%"


@pytest.mark.parametrize("version", ["v1.0", "abcdef1", "a" * 40])
def test_an_unknown_version_lists_the_tags(repository, build, version):
    with pytest.raises(
        FleetError, match=rf"{repository[0]} has no tag or commit {version}\..*Similar tags: .*v1\.0\.0"
    ):
        build(repository[0], version)


def test_a_missing_repository_is_named(build, tmp_path):
    with pytest.raises(OutOfReachError, match=rf"{tmp_path}/missing does not exist here. Check llama_source_url"):
        build(f"{tmp_path}/missing", "v1.0.0")


def test_a_silent_host_is_left_to_the_controller(build):
    with dead_url() as url, pytest.raises(OutOfReachError, match="Cannot fetch"):
        build(url, "v1.0.0")


@pytest.mark.parametrize("prefix", ["", "llama.cpp-1.0.0/"])
def test_the_source_may_be_an_archive(repository, build, tmp_path, prefix):
    archive = tmp_path / "source.tar.gz"
    subprocess.run(["git", "archive", f"--prefix={prefix}", "-o", archive, "b100"], cwd=repository[0], check=True)
    assert build(str(archive), "b100") is None
    assert (tmp_path / "engine/llama-server").read_text() == "second"


def test_a_failed_fetch_shows_no_secret(build):
    with lab.local_hub({}) as hub, pytest.raises(FleetError, match="Cannot fetch") as refusal:
        build(hub.url.replace("//", "//me:hunter2@") + "/a.git?token=hunter2", "v1.0.0")
    assert f"{hub.url}/a.git" in str(refusal.value)
    assert "hunter2" not in str(refusal.value)


def test_a_failed_compile_shows_the_error_and_keeps_only_its_log(repository, build, tmp_path):
    with pytest.raises(FleetError, match=r"(?s)failed while compiling:\nserver.cpp:1:1: error: .*build\.log"):
        build(repository[0], "broken")
    assert [each.name for each in (tmp_path / "cache").iterdir()] == ["build.log"]


@pytest.mark.parametrize(
    "error",
    [
        ["b.cpp:3:5: error: 'x' was not declared", "    3 | x;"],
        ["b.cu(12): error #20: identifier is undefined"],
        ["nvcc fatal   : Unsupported gpu architecture 'compute_121'"],
        ["ptxas error   : Entry function uses too much shared data"],
        ["c++: fatal error: Killed signal terminated program cc1plus"],
        ["/usr/bin/ld: cannot find -lcuda", "collect2: error: ld returned 1 exit status"],
        ["CMake Error at CMakeLists.txt:3 (message):", "  CUDA Toolkit not found"],
    ],
)
def test_the_cause_is_picked_from_the_log(error):
    assert first_errors([*NOISE, *error, "", "[2/9] Building c.o"]) == "\n".join(error)


def test_a_long_error_is_cut_and_not_lost():
    error = "b.cpp:3:5: error: no match for " + "vector<" * 200
    assert first_errors([*NOISE, error]) == error[:500]


def test_a_log_with_no_known_error_shows_its_end():
    assert first_errors(["one", "two", "three"], count=2) == "two\nthree"
