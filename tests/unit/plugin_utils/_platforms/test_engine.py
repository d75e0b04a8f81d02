import json

import pytest

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base.errors import FleetError
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._platforms.engine import choose_engine, describe
from unit.boards import CPUINFO, NVCC, hardware, nvcc, tegra_release
from unit.nodes import server

ORIN = "orin-nano-jp6"
ARCHIVE = {"llama_engine": "archive", "llama_archive_sha256": "a" * 64}
EXISTING = {"llama_engine": "existing", "llama_engine_path": "/opt/llama-server"}


def engine(variables=None, board=ORIN, changes=None, stored=None, fingerprint="f1"):
    state = {
        "hardware": hardware(board, changes),
        "engines": stored or {},
        "docker": {"installed": False, "nvidia_runtime": False},
        "instances": {"default": {"engine_fingerprint": fingerprint, "engine_backends": None, "release": None}},
    }
    return choose_engine(server(variables), state)


def test_each_input_of_a_build_gives_another_engine():
    engines = [
        engine(),
        engine({"llama_version": "b9222"}),
        engine({"llama_source_url": "https://git.example/fork"}),
        engine({"llama_source_url": "git@git.example:one.git"}),
        engine({"llama_source_url": "git@git.example:two.git"}),
        engine({"llama_backend": "cpu"}),
        engine({"llama_cuda_architectures": "72,87"}),
        engine({"llama_cmake_options": "-DGGML_NATIVE=OFF"}),
        engine(changes={NVCC: nvcc("12.9")}),
        engine(changes=tegra_release("36.5.0")),
        engine(changes={"proc/cpuinfo": CPUINFO["aarch64"].replace("asimddp", "asimddp sve")}),
        engine(changes={"etc/os-release": 'ID=ubuntu\nVERSION_ID="24.04"\n'}),
    ]
    assert len({each.name for each in engines}) == len(engines)


@pytest.mark.parametrize(
    "difference",
    [
        {"variables": {"llama_model": "lab/other", "llama_port": 9000, "llama_args": "--jinja", "llama_env": "A=1"}},
        {"variables": {"llama_backend": "CUDA", "llama_unified_memory": "off"}},
        {"variables": {"llama_source_url": "https://me:token@github.com/ggml-org/llama.cpp"}},
        {"variables": {"llama_cmake_options": {"GGML_NATIVE": True}}},
        {"board": "agx-orin-jp6"},
        {"changes": {"usr/bin/cmake": None}},
    ],
)
def test_nothing_else_does(difference):
    assert engine(**difference).name == engine().name


def test_cuda_does_not_count_for_a_cpu_build():
    cpu = {"llama_backend": "cpu"}
    assert engine(cpu, changes={NVCC: nvcc("12.9")}).name == engine(cpu).name


@pytest.mark.parametrize("login", ["me:hunter2", "me:hunter2/x", "me:it's-hunter2"])
def test_a_recipe_holds_no_password(login):
    assert "hunter2" not in json.dumps(engine({"llama_source_url": f"https://{login}@git.example/a"}).recipe)


def test_a_nightly_knows_its_number_and_the_users_options_win():
    options = engine({"llama_version": "b9222", "llama_cmake_options": "-DGGML_NATIVE=OFF"}).recipe["cmake_options"]
    assert (options["LLAMA_BUILD_NUMBER"], options["GGML_NATIVE"]) == ("9222", "OFF")


@pytest.mark.parametrize(("settings", "number"), [({}, "12774"), ({"llama_version": "master"}, None)])
def test_so_does_the_default_tag_which_pins_its_web_ui(settings, number):
    assert engine(settings).recipe["cmake_options"].get("LLAMA_BUILD_NUMBER") == number


def test_an_engine_needs_only_its_libraries_and_an_existing_one_none():
    assert engine().packages == ["libgomp1", "libssl3", "cuda-cudart-12-6", "libcublas-12-6"]
    assert engine(EXISTING).packages == []


def test_an_archive_is_known_by_its_checksum_and_not_its_address():
    here, there = (ARCHIVE | {"llama_archive_url": f"https://{host}.example/a.tgz"} for host in "ab")
    assert engine(here).name == engine(there).name != engine(here | {"llama_archive_sha256": "b" * 64}).name
    assert describe(engine(here).recipe) == "the llama.cpp archive aaaaaaaaaaaa"


def test_an_existing_engine_follows_its_file():
    assert engine(EXISTING).name != engine(EXISTING, fingerprint="f2").name
    with pytest.raises(FleetError, match="llama_engine_path is /opt/llama-server, which is not an executable"):
        engine(EXISTING, fingerprint=None)


def test_docker_takes_an_image_whatever_llama_engine_says():
    chosen = engine(EXISTING | {"llama_runtime": "docker", "llama_image": "registry.example/llama:1"})
    assert chosen.recipe == {"kind": "image", "image": "registry.example/llama:1"}
    assert "--runtime=nvidia" in chosen.docker_flags
