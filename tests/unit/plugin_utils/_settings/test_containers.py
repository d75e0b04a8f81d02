"""A pasted container, in each form that describes one."""

import textwrap

import pytest
import yaml

from unit.plugin_utils._settings.test_pasted import BASICS, KEY, mistake, read, server

IMAGE = "registry.example/llama.cpp:server"
RUN = f"docker run -p 127.0.0.1:9000:8080 -v /srv/models:/m --gpus device=1 -e LLAMA_API_KEY={KEY} {IMAGE}"
FLAGS = "-m /m/a.gguf -c 1024 --temp 0.2"
COMPOSE = f"""\
x-common: &common
  restart: always
services:
  page:
    image: registry.example/open-webui
    environment: [OPENAI_API_BASE_URL=http://llama-server:8080/v1]
  chat:
    <<: *common
    image: {IMAGE}
    ports: ["127.0.0.1:${{PORT:-9000}}:8080"]
    volumes: [/srv/models:/m:ro, "${{CACHE}}:/root/.cache"]
    environment:
      LLAMA_API_KEY: {KEY}
      TZ: ${{TZ}}
    command: >
      -m /m/a.gguf \\
      -c 1024 --temp 0.2
    deploy:
      resources:
        reservations:
          devices: [{{driver: nvidia, device_ids: ["1"], capabilities: [gpu]}}]
"""
LONG_FORMS = f"""\
chat:
  image: {IMAGE}
  ports: [{{target: 8080, published: 9000, host_ip: 127.0.0.1}}]
  volumes: [{{type: bind, source: /srv/models, target: /m}}]
  devices: [nvidia.com/gpu=1]
  working_dir: /m
  environment: [LLAMA_API_KEY={KEY}, LLAMA_ARG_CTX_SIZE=1024, T=--temp 0.2]
  entrypoint: [/bin/sh, -c]
  command: ["exec /app/llama-server -m a.gguf $$T"]
"""
QUADLET = f"""\
[Unit]
Description=llama.cpp
[Container]
ContainerName=chat
Image={IMAGE}
PublishPort=127.0.0.1:9000:8080
Volume=/srv/models:/m:Z
AddDevice=nvidia.com/gpu=1
Environment=LLAMA_API_KEY={KEY}
PodmanArgs=--ipc=host
Exec=-m /m/a.gguf \\
  -c ${{CONTEXT}} --temp 0.2
[Service]
Environment=CONTEXT=1024
"""


@pytest.mark.parametrize(
    "text",
    [
        COMPOSE,
        f"---\n{COMPOSE}".replace("\n", "\r\n"),
        f"```yaml\n{textwrap.indent(COMPOSE, '  ')}```",
        yaml.safe_load(COMPOSE),
        LONG_FORMS,
        yaml.safe_load(LONG_FORMS),
        LONG_FORMS.partition("\n")[2],
        QUADLET,
        QUADLET.replace("\n", "\r\n"),
        RUN.replace("run", "run -u $(id -u):$(id -g) --name $NAME --entrypoint bash") + f" -c 'llama-server {FLAGS}'",
        f"{RUN} numactl -N 0 /app/llama-server {FLAGS}",
    ],
)
def test_every_form_gives_the_same_container(text):
    assert server(text) == server(f"{RUN} {FLAGS}")


@pytest.mark.parametrize(("source", "model"), [("$(pwd)/m", "./m/a.gguf"), ("/home/$USER", "~/a.gguf")])
def test_a_mount_may_start_at_a_place_that_is_known(source, model):
    assert server(f"docker run -v {source}:/srv {IMAGE} {BASICS}").assets[0].label == model


@pytest.mark.parametrize(
    ("options", "cards"),
    [
        ("--gpus all", []),
        ("--gpus 2", ["0", "1"]),
        ("--gpus count=1,capabilities=utility", ["0"]),
        ("--gpus '\"device=2,0\",capabilities=compute'", ["2", "0"]),
        ("--gpus=device=GPU-3a23c669", ["GPU-3a23c669"]),
        ("--device nvidia.com/gpu=all", []),
        ("--device nvidia.com/gpu=1 --device=nvidia.com/gpu=2", ["1", "2"]),
        ("--device /dev/nvidia1 --device /dev/nvidiactl", ["1"]),
        ("--device /dev/kfd --device /dev/dri", []),
        ("--device /dev/dri/card1 --device /dev/dri/renderD129:/dev/dri/renderD128", ["renderD129"]),
        ("--runtime nvidia -e NVIDIA_VISIBLE_DEVICES=1,2", ["1", "2"]),
        ("--gpus device=1 -e NVIDIA_VISIBLE_DEVICES=all", ["1"]),
    ],
)
def test_a_container_keeps_its_cards(options, cards):
    found = server(f"podman run {options} -v /srv:/srv {IMAGE} {BASICS}")
    assert (found.container_gpus, found.env) == (cards, {})


def test_a_container_that_is_given_no_card_gets_none():
    assert server(f"docker run -e NVIDIA_VISIBLE_DEVICES=none -v /srv:/srv {IMAGE} {BASICS}").backend == "cpu"


@pytest.mark.parametrize(("count", "cards"), [("count: 1", ["0"]), ("count: all", [])])
def test_compose_may_count_its_cards(count, cards):
    assert server(COMPOSE.replace('device_ids: ["1"]', count)).container_gpus == cards


def test_what_compose_loses_is_told():
    told = " ".join(read(COMPOSE)[1].understood[0].notes)
    assert all(each in told for each in ("the service page", "restart:", "TZ was dropped"))


def test_a_flags_mapping_is_no_service():
    found = server({"chat-template-kwargs": {"image": True}}, model="a/b", api_key=KEY)
    assert found.args == {"--chat-template-kwargs": {"image": True}}


@pytest.mark.parametrize(
    ("text", "named"),
    [
        (COMPOSE.replace("open-webui", "llama.cpp"), "several Compose services of llama.cpp: page, chat"),
        (COMPOSE.replace("restart: always", "env_file: .env"), "env_file"),
        (COMPOSE.replace(f"image: {IMAGE}", "build: ."), "without an image"),
        (COMPOSE.replace(KEY, f"{KEY}: x"), "not valid YAML at line 13"),
        (COMPOSE.replace(KEY, "${API_KEY}"), "$API_KEY"),
        (COMPOSE.replace(KEY, f"[{KEY}]"), "where a plain value belongs"),
        (COMPOSE.replace("/srv/models:", "models:"), "Docker volume models"),
        ("services: [a]\n", "services is not a mapping"),
        (f"apiVersion: v1\nspec:\n  image: {IMAGE}\n", "Kubernetes"),
        (QUADLET.replace(IMAGE, "chat.build"), "names no image"),
        (f"{QUADLET}EnvironmentFile=/etc/chat\n", "EnvironmentFile"),
    ],
)
def test_what_cannot_be_meant_gets_one_message_that_names_it(text, named):
    assert named in mistake(text)
