"""Looking up what is no GGUF model: text files and safetensors."""

import json
import os
import pwd

import pytest

import lab
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base.errors import FleetError
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._gguf.kinds import kind_of_model
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._models.resolve import resolve
from lab.common import sha256
from lab.safetensors import write_tensors
from unit.nodes import server

CONFIG = {"architectures": ["LlamaForCausalLM"], "model_type": "llama", "num_hidden_layers": 1, "hidden_size": 256}


@pytest.fixture(scope="module")
def hub():
    with lab.local_hub() as running:
        yield running


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(CONFIG))
    write_tensors(tmp_path / "model.safetensors", {"model.embed_tokens.weight": (4096, 256), "a.weight": (256, 256)})
    return tmp_path


def look_up(hub, hashed=False, **settings):
    variables = {
        f"llama_{name}": value for name, value in {"hf_endpoint": hub.url, "convert": True, **settings}.items()
    }
    return resolve(server(variables).assets[-1].access, None, hashed)


def test_a_text_file_has_its_checksum_at_once_wherever_it_is(hub, tmp_path):
    (path := tmp_path / "a.jinja").write_text("<|im_start|>{{ messages }}")
    hub.control.publish("lab/texts", tmp_path)
    home = pwd.getpwuid(os.getuid()).pw_dir
    for source in (
        path,
        "lab/texts/a.jinja",
        f"{hub.url}/lab/texts/resolve/main/a.jinja",
        f"~/{os.path.relpath(path, home)}",
    ):
        (file,) = look_up(hub, args={"chat-template-file": str(source)})["files"]
        assert (file["name"], file["sha256"]) == ("a.jinja", sha256(path))


@pytest.mark.parametrize(
    ("content", "told"),
    [
        (None, "is not a file here"),
        (" \n", "is empty"),
        ("<!DOCTYPE html>", "HTML page"),
        ("x" * 5 * 2**20, "larger than"),
    ],
    ids=range(4),
)
def test_a_mistake_in_a_side_file_names_its_flag(hub, tmp_path, content, told):
    if content:
        (tmp_path / "a.gbnf").write_text(content)
    with pytest.raises(FleetError, match=f"{told}.*--grammar-file in llama_args"):
        look_up(hub, args=f"--grammar-file {tmp_path}/a.gbnf")


def test_safetensors_are_named_with_the_setting_that_converts_them(hub, folder):
    hub.control.publish("lab/tuned", folder)
    for model in ("lab/tuned:Q4_K_M", str(folder)):
        with pytest.raises(FleetError, match=r"only safetensors weights \(2 MiB\). Set llama_convert=true"):
            look_up(hub, model=model, convert=False)


@pytest.mark.parametrize(
    ("architecture", "model_type", "pooling", "expected"),
    [
        ("BertModel", "bert", {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, ("embedding", 2)),
        ("Qwen3ForCausalLM", "qwen3", {"pooling_mode": "lasttoken"}, ("embedding", 3)),
        ("Qwen3ForCausalLM", "qwen3", None, ("completion", None)),
        ("Qwen3ForSequenceClassification", "qwen3", None, ("rerank", 4)),
        ("XLMRobertaForSequenceClassification", "xlm-roberta", None, ("rerank", None)),
    ],
)
def test_a_models_kind_is_known_before_it_is_converted(hub, folder, architecture, model_type, pooling, expected):
    (folder / "config.json").write_text(
        json.dumps(CONFIG | {"architectures": [architecture], "model_type": model_type})
    )
    if pooling:
        (folder / "1_Pooling").mkdir()
        (folder / "1_Pooling/config.json").write_text(json.dumps(pooling))
    header = look_up(hub, model=str(folder))["header"]
    assert (kind_of_model(header), header["metadata"].get("pooling_type")) == expected


def test_only_data_is_an_input(hub, folder):
    (folder / "1_Pooling").mkdir()
    others = ["modeling.py", "pytorch_model.bin", "tokenizer.pkl", "training_args.bin", "consolidated.safetensors"]
    for name in ("tokenizer.model", "merges.txt", "1_Pooling/config.json", "1_Pooling/code.py", *others):
        (folder / name).write_text("{}")
    hub.control.publish("lab/tuned", folder)
    for model in ("lab/tuned:q8_0", f"{folder}/:Q8_0"):
        found = look_up(hub, model=model)
        inputs = [file["name"] for file in found["conversion"]["inputs"]]
        assert inputs == ["1_Pooling/config.json", "config.json", "merges.txt", "model.safetensors", "tokenizer.model"]
        assert found["files"][0]["name"].endswith("-Q8_0.gguf")
        assert found["header"]["tensor_bytes"] == (4096 + 256) * 256 * 34 // 32


@pytest.mark.parametrize(
    ("files", "quant", "told"),
    [
        ({"config.json": '{"architectures": ["BertForSequenceClassification"]}'}, "", "converts wrongly"),
        ({"config.json": "{"}, "", "not valid JSON"),
        ({"config.json": "{}"}, "", "names no architecture"),
        ({"model.safetensors": "version https://git-lfs"}, "", "git lfs pull"),
        ({}, ":IQ1_S", "cannot be converted to IQ1_S"),
    ],
)
def test_what_cannot_be_converted_is_refused_at_the_look_up(hub, folder, files, quant, told):
    for name, text in files.items():
        (folder / name).write_text(text)
    with pytest.raises(FleetError, match=told):
        look_up(hub, model=f"{folder}{quant}")


def test_an_adapter_takes_the_config_of_the_model_that_it_names(hub, folder, tmp_path_factory):
    adapter = tmp_path_factory.mktemp("adapter")
    write_tensors(adapter / "adapter_model.safetensors", {"lora_A": (8, 256)})
    (adapter / "adapter_config.json").write_text('{"base_model_name_or_path": "lab/base"}')
    with pytest.raises(FleetError, match=r"adapts lab/base.*put it beside the adapter"):
        look_up(hub, args=f"--lora {adapter}")
    with pytest.raises(FleetError, match="Give it to --lora"):
        look_up(hub, model=str(adapter))
    hub.control.publish("lab/base", folder)
    assert json.loads(look_up(hub, args=f"--lora {adapter}")["conversion"]["base_config"]) == CONFIG


def test_a_checksum_that_the_source_does_not_tell_can_be_found_out(hub):
    path = lab.models.tiny() / "tiny-F16.gguf"
    assert [look_up(hub, x, model=str(path))["files"][0]["sha256"] for x in (False, True)] == [None, sha256(path)]
