import pytest

from unit import nodes

OWN = "/var/cache/llamafleet/default"


def problems(args="", **others):
    settings = {"args": args, "allow_tools": True, **others}
    return nodes.problems({f"llama_{name}": value for name, value in settings.items()})


@pytest.mark.parametrize("flag", ["--log-file", "-lcd", "--slot-save-path", "--log-prompts-dir"])
@pytest.mark.parametrize("path", ["/var/log/x", "x", "/tmp/x", "~/x", f"{OWN}/../other/x", f"{OWN}2/x"])
def test_the_server_writes_only_in_its_own_folder(flag, path):
    (only,) = problems(f"{flag} {path}")
    assert flag in only
    assert problems([flag, only.partition("Give it ")[2].partition(",")[0]]) == []


def test_a_variable_is_refused_without_its_value():
    (only,) = problems(env={"LLAMA_ARG_LOG_FILE": "/var/log/secret"})
    assert "LLAMA_ARG_LOG_FILE" in only
    assert "secret" not in only


def test_each_instance_has_its_own_folder():
    (only,) = problems(f"--log-file {OWN}/x", instances={"default": {}, "code": {}})
    assert "/var/cache/llamafleet/code/server.log" in only


def test_only_a_native_server_shares_the_nodes_dev_shm():
    assert problems("--slot-save-path /dev/shm --log-file /dev/null") == []
    assert len(problems("--slot-save-path /dev/shm --log-file /dev/null", runtime="docker")) == 1


@pytest.mark.parametrize("flag", ["shard", "a-later-flag"])
@pytest.mark.parametrize("value", ["/home/nvidia/a.gguf", "~/a.gguf", ["/srv/a.gguf", "/tmp/b.gguf"]])
def test_a_file_that_the_sandbox_hides_is_refused(flag, value):
    (problem,) = problems({flag: value})
    assert "sandbox hides" in problem


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"args": "--shard /srv/a.gguf,/root/b.gguf"}, "sandbox hides"),
        ({"env": {"LLAMA_ARG_VIDEO_FFMPEG_DIR": "/home/me/bin"}}, "sandbox hides"),
        ({"args": "--ui-config-file /etc/llama.cpp/ui.json"}, "sandbox hides"),
        ({"args": "--video-ffmpeg-dir bin"}, "relative"),
        ({"args": "--tools-runtime docker:alpine"}, "no container"),
    ],
)
def test_what_it_could_not_reach_is_refused(settings, named):
    (only,) = problems(**settings)
    assert named in only


@pytest.mark.parametrize(
    ("command", "path"),
    [
        ("cd /srv/ui; llama-server --ui-config-file a.json", "/srv/ui/a.json"),
        ("docker run -v /srv/ui:/ui image --ui-config-file /ui/a.json", "/srv/ui/a.json"),
        ("docker run image --ui-config-file /app/a.json", "/app/a.json"),
    ],
)
def test_a_pasted_path_is_the_nodes(command, path):
    assert nodes.server({"llama_args": command}).args == {"--ui-config-file": path}


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"llama_args": "--prio 2 --prio-batch 0"}, "--prio,"),
        ({"llama_env": {"LD_PRELOAD": "/opt/a.so:/home/me/b.so"}}, "LD_PRELOAD"),
    ],
)
def test_what_only_has_no_effect_is_a_warning(settings, named):
    reader = nodes.read(nodes.MINIMAL | settings)[1]
    (only,) = reader.warnings
    assert (named in only, reader.mistakes) == (True, [])
