import pytest

from unit import nodes
from unit.states import bare, plan, resolution, serving


def files(args, **variables):
    server = nodes.server({"llama_args": args, **variables})
    return server.args, {asset.role: asset.label for asset in server.assets[1:]}


@pytest.mark.parametrize(
    ("written", "source"),
    [
        ("/home/nvidia/a.jinja", "/home/nvidia/a.jinja"),
        ("$HOME/a.jinja", "~/a.jinja"),
        ("a.jinja", "./a.jinja"),
        ("templates/a.jinja", "./templates/a.jinja"),
        ("org/repo/chat_template.jinja", "org/repo/chat_template.jinja"),
        ("https://huggingface.co/org/repo/blob/v2/a.jinja", "org/repo@v2/a.jinja"),
        ("https://me:hunter2@files.example/a.jinja?signature=hunter2", "https://files.example/a.jinja"),
    ],
)
def test_a_flag_takes_what_a_model_takes(written, source):
    role = "chat-template-file"
    assert files(f"--{role} {written}") == files({role: written}) == ({f"--{role}": role}, {role: source})


def test_in_a_whole_command_a_relative_name_is_a_path():
    found = files("llama-server --chat-template-file models/templates/a.jinja -md org/draft:Q8_0")[1]
    assert found == {"chat-template-file": "./models/templates/a.jinja", "model-draft": "org/draft:Q8_0"}


@pytest.mark.parametrize(
    "args",
    [
        "--lora-scaled /a.gguf:0.5,org/b:Q8_0:-1",
        "--lora-scaled /a.gguf 0.5 --lora-scaled org/b:Q8_0 -1",
        {"lora_scaled": ["/a.gguf 0.5", "org/b:Q8_0:-1"]},
    ],
)
def test_each_adapter_keeps_its_scale(args):
    sources = {"lora-scaled": "/a.gguf", "lora-scaled-2": "org/b:Q8_0"}
    assert files(args) == ({"--lora-scaled": "lora-scaled:0.5,lora-scaled-2:-1"}, sources)


def test_a_variable_names_a_side_file_too():
    assert files("", llama_env={"LLAMA_ARG_SPEC_DRAFT_MODEL": "/a.gguf"}) == files("-md /a.gguf")


@pytest.mark.parametrize(
    ("args", "told"),
    [
        ("--lora-scaled /a.gguf", "a file and its scale"),
        ("--grammar-file", "must give --grammar-file a file"),
        ("-jf /my schema.json", "put it in quotes"),
        ("--lora ftp://files.example/a.gguf", "--lora in llama_args is not a URL"),
        ("--lora " + ",".join(f"/{x}.gguf" for x in range(65)), "the limit is 64"),
    ],
)
def test_mistakes(args, told):
    (problem,) = nodes.problems({"llama_args": args})
    assert told in problem


def template(checksum):
    found = resolution()
    found["files"][0].update(role="text", name="a.jinja", sha256=checksum)
    return {"default/chat-template-file": found}


def test_the_content_is_part_of_the_release_and_its_source_is_not():
    variables = {"llama_args": "--chat-template-file https://me:hunter2@files.example/a.jinja"}
    state = serving(variables, sides=template("first"))
    assert plan(variables, state).work == {}
    assert "hunter2" not in str(state)
    assert "switch" not in plan({"llama_args": "--chat-template-file ./a.jinja"}, state, sides=template("first")).work
    state["instances"]["default"]["release"]["side_pins"] = []
    assert "for a change of chat-template-file" in plan(variables, state, sides=template("edited")).steps[-1]


def test_a_file_that_was_not_found_refuses_the_service_and_no_other_role():
    variables, sides = {"llama_args": "--lora /srv/none.gguf"}, {"default/lora": "/srv/none.gguf is not a file here."}
    assert plan(variables, bare(), sides=sides).problems == [sides["default/lora"]]
    assert plan(variables, bare(), sides=sides, roles=["model"]).problems == []
