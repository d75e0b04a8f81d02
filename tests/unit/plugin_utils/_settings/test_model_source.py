import random

import pytest

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base.errors import FleetError
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._contracts.model import describe
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._settings.model_source import (
    default_alias,
    parse_mmproj,
    parse_model,
)

ENDPOINT = "https://mirror.example:8443/hub/"


def hub(file=None, quant=None, revision="main", repo="Own/Re.po"):
    return {"kind": "hub", "repo": repo, "revision": revision, "file": file, "quant": quant}


def url(text):
    return {"kind": "url", "url": text}


def path(text):
    return {"kind": "path", "path": text}


SPELLINGS = {
    "Own/Re.po": hub(),
    "Own/Re.po:latest": hub(),
    "https://huggingface.co/Own/Re.po/": hub(),
    "https://huggingface.co/Own/Re.po.git": hub(),
    "huggingface.co/Own/Re.po/tree/main": hub(),
    "https://mirror.example:8443/hub/Own/Re.po": hub(),
    ' "Own/Re.po:q4_k_m"\n': hub(quant="Q4_K_M"),
    "Own/Re.po: Q4_K_M": hub(quant="Q4_K_M"),
    "hf.co/Own/Re.po%3Aq4_K_M": hub(quant="Q4_K_M"),
    "mirror.example:8443/hub/Own/Re.po:Q4_K_M": hub(quant="Q4_K_M"),
    "hf://Own/Re.po:ud-q4_k_xl": hub(quant="UD-Q4_K_XL"),
    "Own/Re.po@v1:Q8_0": hub(quant="Q8_0", revision="v1"),
    "Own/Re.po/sub/a b.gguf": hub("sub/a b.gguf"),
    "HTTPS://HF.CO/Own/Re.po/blob/main/sub/a%20b.gguf#top": hub("sub/a b.gguf"),
    "https://huggingface.co/Own/Re.po/resolve/main/a.gguf?download=true": hub("a.gguf"),
    "https://huggingface.co/Own/Re.po?show_file_info=sub%2Fa.gguf": hub("sub/a.gguf"),
    "https://mirror.example:8443/hub/Own/Re.po/resolve/main/a.gguf": hub("a.gguf"),
    "Own/Re.po:a.gguf": hub("a.gguf"),
    "hf://models/Own/Re.po@v1/a.gguf": hub("a.gguf", revision="v1"),
    "hf.co/Own/Re.po/blob/refs%2Fpr%2F2/a.gguf": hub("a.gguf", revision="refs/pr/2"),
    "hf.co/Own/Re.po/resolve/refs/pr/2/a.gguf": hub("a.gguf", revision="refs/pr/2"),
    "hf.co/Own/Re.po/tree/main/Q8_0": hub("Q8_0"),
    "Own/Re.po/a-00002-of-00003.gguf": hub("a-00001-of-00003.gguf"),
    "hf.co/Own/repo.gguf": hub(repo="Own/repo.gguf"),
    "HTTP://Me:Pw@Host.example/a b.gguf?Sig=a%2F#x": url("http://Me:Pw@host.example/a%20b.gguf?Sig=a%2F"),
    "https://mirror.example:8443/hub/files/a.gguf": url("https://mirror.example:8443/hub/files/a.gguf"),
    "https://hf.co.example/o/r/resolve/main/a.gguf": url("https://hf.co.example/o/r/resolve/main/a.gguf"),
    "hf.co/datasets/o/r/blob/main/a.gguf": url("https://hf.co/datasets/o/r/resolve/main/a.gguf"),
    "'/home/me//./my models/100%20.gguf'": path("/home/me/my models/100%20.gguf"),
    "file:///home/me/a%20b.gguf": path("/home/me/a b.gguf"),
    "./models//a.gguf": path("./models/a.gguf"),
    "../a.gguf": path("./../a.gguf"),
    "Own/Re.po:a.gguf.part1of2": hub("a.gguf.part1of2"),
    "https://hf.co/Own/Re.po/blob/main/a.gguf-split-a": hub("a.gguf-split-a"),
    "https://mirror.example:8443/hub/files/a.gguf.001": url("https://mirror.example:8443/hub/files/a.gguf.001"),
    "Own.er/r/sub/a.gguf": hub("sub/a.gguf", repo="Own.er/r"),
    "Own.er/r-GGUF:Q8_0": hub(repo="Own.er/r-GGUF", quant="Q8_0"),
    "hf.co/Own.er/r/sub:Q8_0": hub("sub", repo="Own.er/r", quant="Q8_0"),
    "Own/a.gguf-2": hub(repo="Own/a.gguf-2"),
    "file://localhost/a.gguf": path("/a.gguf"),
}


@pytest.mark.parametrize(("text", "source"), SPELLINGS.items())
def test_spellings(text, source):
    assert parse_model(text, ENDPOINT) == source


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (" ", "is empty"),
        ("$MODELS/a.gguf", "relative path"),
        ("a.gguf", "relative path"),
        ("a.gguf.part1of2", "relative path"),
        ("models/a.gguf", "relative path"),
        ("llama3:8b", r"does not name a model \(llama3:8b\)"),
        ("https://huggingface.co/Own", "does not name a model"),
        ("o/r/a.gguf:Q4_0", "both a file and a quant"),
        ("o/r\no/s", "one line"),
        ("o/" + "r" * 9000, "at most"),
        ("file:///a%00", "not a valid path"),
        ("s3://bucket/secret", "not a URL that can be fetched"),
        ("https://me:secret/x@host/a.gguf", "%2F"),
        ("me:secret@host/a.gguf", "does not name a model"),
        ("other.example/o/r:Q8_0", "llama_hf_endpoint=https://other.example, and write o/r:Q8_0"),
        ("other.example/o/r-GGUF/a.gguf", "llama_hf_endpoint=https://other.example, and write o/r-GGUF/a.gguf"),
        ("other.example/o/r/resolve/main/a.gguf", "llama_hf_endpoint"),
        ("10.0.0.1:8090/o/r", "llama_hf_endpoint=https://10.0.0.1:8090,"),
        ("http://me:secret@other.example/o/r:Q8_0", "llama_hf_endpoint=http://other.example,"),
        ("https://other.example/o/r/tree/main", "llama_hf_endpoint"),
        ("registry.ollama.ai/library/llama3:8b", "the registry registry.ollama.ai"),
        ("hf_secret", "does not name a model"),
    ],
    ids=lambda value: value[:30],
)
def test_mistakes_are_explained_without_secrets(text, message):
    with pytest.raises(FleetError, match=f"^llama_model .*{message}") as caught:
        parse_model(text, ENDPOINT)
    assert "secret" not in str(caught.value)


def test_mangled_input_is_refused_or_gives_a_usable_alias():
    rng = random.Random(1)
    aliases = []
    for _ in range(3000):
        letters = list(rng.choice(list(SPELLINGS)))
        for _ in range(rng.randint(1, 3)):
            letters[rng.randrange(len(letters))] = rng.choice(["", *"/:@?#%[], é"])
        try:
            aliases.append(default_alias(parse_model("".join(letters), ENDPOINT)))
        except FleetError:
            continue
    assert aliases
    assert all(alias and "," not in alias and alias == alias.lower() for alias in aliases)


@pytest.mark.parametrize(
    ("text", "model", "projector"),
    [
        ("Auto", hub(), "auto"),
        ("", hub(), "auto"),
        ("None", hub(), None),
        ("off", hub(), None),
        ("False", hub(), None),
        ("p.gguf", hub("sub/a.gguf", revision="v1"), hub("p.gguf", revision="v1")),
        ("p 1.gguf", url("https://me:pw@host/d/a.gguf?k=1"), url("https://me:pw@host/d/p%201.gguf?k=1")),
        ("p.gguf.001", path("/d/a.gguf"), path("/d/p.gguf.001")),
        ("p.gguf", path("/d/a.gguf"), path("/d/p.gguf")),
        ("Own/Re.po:f16", path("/d/a.gguf"), hub(quant="F16")),
    ],
)
def test_parse_mmproj(text, model, projector):
    assert parse_mmproj(text, model, ENDPOINT) == projector


def test_a_mistake_in_the_projector_names_its_setting():
    with pytest.raises(FleetError, match=r"^llama_mmproj is a relative path"):
        parse_mmproj("models/p.gguf", hub(), ENDPOINT)


@pytest.mark.parametrize(
    ("text", "alias"),
    [
        ("Qwen/Qwen2.5-Coder-3B-Instruct-GGUF:Q4_K_M", "qwen2.5-coder-3b-instruct"),
        ("Qwen/Qwen2.5-Coder-3B-Instruct-GGUF/qwen2.5-coder-3b-instruct-q4_k_m.gguf", "qwen2.5-coder-3b-instruct"),
        ("me/Phi-3-Q4_K_M-GGUF", "phi-3"),
        ("me/Phi-3-GGUF/ggml-model-f16.gguf", "phi-3"),
        ("https://me:pw@host/Big-UD-Q4_K_XL-00002-of-00003.gguf?k=1", "big"),
        ("/models/llama-2-7b-chat.Q4_K_M.gguf", "llama-2-7b-chat"),
        ("/models/My model, v2.gguf", "my-model-v2"),
        ("/Q4_0.gguf", "model"),
    ],
)
def test_default_alias(text, alias):
    assert default_alias(parse_model(text, ENDPOINT)) == alias


@pytest.mark.parametrize("text", ["o/r", "o/r@v1:Q4_0", "o/r/sub/a.gguf", "/a.gguf", "https://host/a.gguf"])
def test_describe_gives_the_setting_back(text):
    assert describe(parse_model(text, ENDPOINT)) == text


def test_describe_hides_secrets():
    assert describe(url("https://me:pw@host/a.gguf?k=1")) == "https://host/a.gguf"
