import csv
import json
import sys
from pathlib import Path

import pytest

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._system import docker, launch

AWKWARD = ["", "two  words", "$(id) `id` $HOME %h; *", 'it\'s "so"\n\\', "ü"]
IMAGE = {"image": "registry.example/llama@sha256:abc", "entrypoint": None, "command": []}


@pytest.fixture
def in_container(monkeypatch):
    monkeypatch.setattr(launch, "account_ids", lambda: (990, 991, [991, 44]))
    monkeypatch.setattr(docker, "executable", lambda: "/usr/bin/docker")
    return lambda manifest, *rest, **options: launch.command(Path("/engine"), manifest, *rest, **options)


def test_arguments_stay_text_and_the_callers_environment_stays_out(monkeypatch):
    monkeypatch.setenv("LLAMA_ARG_AGENT", "1")
    show = "import json, os, sys; print(json.dumps([sys.argv[1:], dict(os.environ)]))"
    manifest = {"executable": sys.executable, "libraries": []}
    command = launch.command(Path("/engine"), manifest, ["-c", show, *AWKWARD], {"A": AWKWARD[3]})
    assert command.unprivileged
    arguments, environment = json.loads(command._replace(unprivileged=False).attempt().stdout)
    assert (arguments, environment["A"]) == (AWKWARD, AWKWARD[3])
    assert not {"LLAMA_ARG_AGENT", "LD_LIBRARY_PATH"} & set(environment)


@pytest.mark.parametrize(("given", "path"), [("/opt/lib", "/engine/lib:/opt/lib"), ("", "/engine/lib")])
def test_the_engines_own_libraries_come_first(given, path):
    manifest = {"executable": "bin/llama-server", "libraries": ["lib"]}
    command = launch.command(Path("/engine"), manifest, [], {"LD_LIBRARY_PATH": given})
    assert (command.argv, command.environment["LD_LIBRARY_PATH"]) == (["/engine/bin/llama-server"], path)


def test_a_container_is_unprivileged_never_pulled_and_shows_no_secret(in_container):
    argv = in_container(IMAGE, AWKWARD, {"TOKEN": "hunter2"}, ["--runtime=nvidia"]).argv
    image = argv.index(IMAGE["image"])
    expected = {"--user=990:991", "--group-add=44", "--cap-drop=ALL", "--pull=never", "--rm", "--runtime=nvidia"}
    assert expected <= set(argv[:image])
    assert argv[image + 1 :] == AWKWARD
    assert "hunter2" not in " ".join(argv)


def test_an_image_with_another_entrypoint_is_told_what_to_run(in_container):
    argv = in_container(IMAGE | {"entrypoint": "/app/llama", "command": ["serve"]}, ["--help"], {}).argv
    assert argv[-4:] == ["--entrypoint=/app/llama", IMAGE["image"], "serve", "--help"]


def test_an_awkward_path_is_one_read_only_mount(in_container):
    path = '/srv/a,b "c":d'
    (mount,) = [each for each in in_container(IMAGE, [], {}, mounts=[path, path]).argv if each.startswith("--mount=")]
    fields = next(csv.reader([mount.removeprefix("--mount=")]))
    assert fields == ["type=bind", f"source={path}", f"target={path}", "readonly"]


def test_the_servers_environment_does_not_steer_dockers_client(in_container):
    command = in_container(IMAGE, [], {"LD_PRELOAD": "/x.so", "DOCKER_HOST": "elsewhere"})
    assert set(command.environment) == {"PATH"}
    assert {"--env=LD_PRELOAD=/x.so", "--env=DOCKER_HOST=elsewhere"} <= set(command.argv)
