import pytest

from unit import nodes
from unit.states import HEADER, bare, idle, plan, resolution


@pytest.mark.parametrize(
    ("name", "variables", "warned"),
    [
        ("llama-2-7b-chat.Q4_K_M.gguf", {}, True),
        ("gemma-2b-it.gguf", {}, True),
        ("granite-3b-base.gguf", {}, False),
        ("e5-instruct.gguf", {"llama_args": "--embeddings --pooling last"}, False),
        ("llama-2-7b-chat.Q4_K_M.gguf", {"llama_args": "--chat-template-file /srv/chat.jinja"}, False),
    ],
)
def test_a_chat_model_without_a_template_is_warned_of(name, variables, warned):
    found = resolution(HEADER | {"has_chat_template": False})
    found["files"][0]["name"] = name
    assert ["has no chat template" in each for each in plan(variables, idle(bare()), found).warnings] == [True] * warned


@pytest.mark.parametrize(
    ("own", "flags"),
    [
        ({"llama_model": ""}, ["--override-kv", "--chat-template"]),
        ({"llama_model": "other/model-GGUF"}, []),
        ({"llama_model": "", "llama_args": "--chat-template-file /srv/a"}, ["--override-kv", "--chat-template-file"]),
    ],
)
def test_a_profiles_template_is_for_its_own_model_only(own, flags):
    assert list(nodes.server({"llama_profile": "deepseek-coder-6.7b"} | own).args)[2:] == flags
