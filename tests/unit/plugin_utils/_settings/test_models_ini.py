import pytest

from unit import nodes

INI = """\
version = 1
; for all of them
[*]
c = 8192
temperature = 1
jinja = true
port = 9000

[org/big-GGUF:Q8_0]
ctx-size = 4096;less
LLAMA_ARG_THINK = none

[small]
  model = /srv/small.gguf
  np = 2
  temp = 0.2
  no-jinja = true
  lora = sub/dir/a.gguf
  load-on-startup = true
"""
MODELS = {
    "small": {
        "model": "/srv/small.gguf",
        "ctx_size": 4096,
        "parallel": 2,
        "args": "--temp 0.2 --no-jinja true --lora ./sub/dir/a.gguf",
    },
    "org/big-GGUF:Q8_0": {
        "model": "org/big-GGUF:Q8_0",
        "ctx_size": 4096,
        "args": "--temperature 1 --jinja true --reasoning-format none",
    },
}


def read(**settings):
    node, reader = nodes.read({"llama_api_key": "a-key", **{f"llama_{name}": x for name, x in settings.items()}})
    return node.instances, nodes.messages(reader)


@pytest.mark.parametrize("setting", ["args", "models"])
@pytest.mark.parametrize(
    "text", [INI, "\ufeff" + INI.replace("\n", "\r\n"), f"```ini\n{INI}```", INI.replace("8192", '"8192"')]
)
def test_each_section_is_a_model(setting, text):
    assert read(**{setting: text}) == (read(models=MODELS)[0], [])


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"args": "[chat]\nc = 512"}, "section [chat] names no model"),
        ({"args": "c = 512\n[a/b]\nt = 1"}, "line 1 is in no section"),
        ({"args": "[*]\nc = 512"}, "without a model"),
        ({"args": "[chat]\nhf_secret"}, "line 2 is neither"),
        ({"args": "[a/b]\nagent = true"}, "llama_allow_tools"),
        ({"args": INI, "models": ["a/b"]}, "llama_models is set too"),
    ],
)
def test_a_mistake_gets_one_message_that_names_it(settings, named):
    (only,) = read(**settings)[1]
    assert named in only
    assert "secret" not in only
