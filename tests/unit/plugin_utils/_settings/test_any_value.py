"""Whatever a setting holds, the reader returns settings or names a mistake."""

import json

import pytest
from hypothesis import HealthCheck, given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base.errors import FleetError
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._settings.reader import Reader
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._settings.role_data import OPTIONS, PROFILES
from unit.nodes import MINIMAL, read, settings

EMPTY = [[], {}, "[]", "{}", "[ ]", " { }\n", "'[]'", '"{}"']
NAMES = sorted(name.removeprefix("llama_") for name in OPTIONS)
MODEL = MINIMAL["llama_model"]
PIECES = """
    llama-server llama serve docker run sudo env export cd set ExecStart= Environment= WorkingDirectory= User=
    -p -v -e --mount --name --entrypoint --server 8080:8080 /a:/b type=bind,source=/a,target=/b image:tag
    LLAMA_ARG_PORT= LLAMA_ARG_MODEL= LLAMA_ARG_CTX_SIZE= LLAMA_ARG_BATCH= LLAMA_API_KEY= HF_ENDPOINT= A=1
    auto none all max true off 0 -1 1 8080 16k 1.5 10MB/s 25% external native existing archive 127.0.0.1 ::1
    https://host/a.gguf http://[ http://host:port hf.co/ hf:// file:// ./a.gguf /srv/a.gguf ~/a a.gguf a/b:Q4 a:0.5
    bash -c eval numactl A=( ) $A ${A[@]} $(nproc) $((1/0)) [Container] Image= services: image: [*] --gpus --device
    -----BEGIN concurrent per_minute [ ] { } [] {} , : = " ' \\ $ ${ $( # ; & | > - -- . / % \u00b2 \u0663 \u0130
"""
FLAG_NAMES = """
    -m -hf -hff -mu --mmproj --no-mmproj -a --host --port --api-key --ssl-cert-file --no-webui -c -np -ngl -fa -t -kvu
    --kv-unified-per-slot -hft --lora --lora-scaled --chat-template-file -md --cache-ram --override-kv --temp
    --control-vector-layer-range --dry-sequence-breaker --sleep-idle-seconds --agent
"""
FLAGS = FLAG_NAMES.split()
WORDS = [*PIECES.split(), "", " ", "\n", "\0", "\u2013", "\ud800", "9" * 5000, "[" * 5000, MODEL, next(iter(PROFILES))]
ODD = [
    *(True, -1, 1.5, float("nan"), 16**5000, [16**5000], [[]], [{}], [None], [""], {"": ""}, {None: None}),
    *({"a": []}, {"a": [1]}, {1: {1: 1}}, [{"a": 1}], ",", "[,]", "[[]]", "\ud800.gguf", "https://host/\ud800.gguf"),
]

words = st.sampled_from(WORDS) | st.sampled_from(FLAGS)
texts = words | st.builds(str.join, st.sampled_from([" ", "", ",", "\n"]), st.lists(words, max_size=6)) | st.text()
scalars = texts | st.sampled_from([None, True, False, [], {}]) | st.integers() | st.floats()
keys = st.sampled_from(NAMES) | words | st.sampled_from([None, True, 1, 1.5])
nested = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=3),
    max_leaves=5,
)
anything = nested | nested.map(json.dumps)
flag_mappings = st.dictionaries(st.sampled_from(FLAGS), nested, max_size=3)
commands = st.builds(
    lambda start, rest: " ".join([start, *rest]),
    st.sampled_from(["", "llama-server", "docker run", "docker run -p 1:8080 image", "ExecStart=llama-server"]),
    st.lists(words, max_size=6),
)


def examples(count):
    return hypothesis_settings(
        max_examples=count, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
    )


def placements(name, value):
    """The setting for the whole host, for an instance, and for a model."""
    return [
        {f"llama_{name}": value},
        {"llama_instances": {"chat": {name: value}}},
        {"llama_models": {"chat": {"model": MODEL, name: value}}},
    ]


def unreadable(path):
    raise FleetError(f"{path} is missing")


def require_an_answer(variables):
    node, node_reader = read(MINIMAL | variables)
    assert node_reader.mistakes or node.is_external or node.instances
    assert node_reader.mistakes or node.is_external or all(server.names_its_models for server in node.instances)
    gateway_reader = Reader({}, unreadable)
    assert 1 <= gateway_reader.gateway(variables).gateway_port <= 65535
    for mistake in node_reader.mistakes + gateway_reader.mistakes:
        assert mistake.setting in OPTIONS


@pytest.mark.parametrize("empty", EMPTY, ids=repr)
def test_an_empty_list_or_mapping_means_the_default(empty):
    assert settings(dict.fromkeys(set(OPTIONS) - set(MINIMAL), empty)) == settings()
    assert Reader({}, unreadable).gateway(dict.fromkeys(OPTIONS, empty)) == Reader({}, unreadable).gateway({})


@pytest.mark.parametrize("empty", EMPTY, ids=repr)
def test_an_empty_list_or_mapping_in_an_instance_or_a_model_inherits(empty):
    shared = {"llama_args": "--temp 0.5"}
    plain_instance = settings(shared | {"llama_instances": {"chat": {}}})
    assert settings(shared | {"llama_instances": {"chat": {"args": empty, "models": empty}}}) == plain_instance
    assert settings(shared | {"llama_instances": {"chat": empty}}) == plain_instance
    plain_model = settings(shared | {"llama_models": {"chat": MODEL}})
    assert settings(shared | {"llama_models": {"chat": {"model": MODEL, "args": empty}}}) == plain_model


@pytest.mark.parametrize("name", NAMES)
def test_no_odd_value_of_a_setting_crashes_the_reader(name):
    for value in ODD:
        for variables in placements(name, value):
            require_an_answer({"llama_model": "https://host/a.gguf"} | variables)


@pytest.mark.parametrize("name", NAMES)
@examples(15)
@given(value=anything)
def test_no_value_of_a_setting_crashes_the_reader(name, value):
    for variables in placements(name, value):
        require_an_answer(variables)


@examples(200)
@given(value=flag_mappings | commands | st.lists(scalars, max_size=4))
def test_no_flags_or_pasted_command_crash_the_reader(value):
    for variables in placements("args", value):
        require_an_answer(variables)


@examples(200)
@given(first=st.dictionaries(st.sampled_from(NAMES), anything, max_size=3), second=anything)
def test_no_mixture_of_settings_crashes_the_reader(first, second):
    shared = {f"llama_{name}": value for name, value in first.items()}
    require_an_answer(shared)
    require_an_answer(shared | {"llama_instances": {"chat": first, "code": second}})
    require_an_answer(shared | {"llama_models": [first, second]})
