import io

import pytest

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._gguf.header import joined, read_gguf
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._gguf.kinds import kind_of_model
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._migration import format_1
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._transfer.headers import read_local
from lab.encoder import write_encoder
from unit.module_utils import model_fakes
from unit.states import HEADER, bare, flags, plan, resolution, serving

OF_A_KIND = ("--embeddings", "--rerank", "--pooling")


def header_of(architecture, keys=None, tensors=()):
    fields = {"general.architecture": architecture} | {
        f"{architecture}.{key}": value for key, value in (keys or {}).items()
    }
    content = model_fakes.header(
        [model_fakes.key(name, value) for name, value in fields.items()],
        [model_fakes.tensor(name, 8, offset=32 * place) for place, name in enumerate(tensors)],
    )
    return read_gguf(io.BytesIO(content), "the file").header


def found(architecture, **more):
    shape = {**HEADER["metadata"], "context_length": 512}
    header = header_of(architecture, shape | more.get("keys", {}), more.get("tensors", ()))
    return resolution(
        HEADER | {key: header[key] for key in header if key in ("architecture", "metadata", "has_classifier")}
    )


EMBEDDER = found("bert", keys={"pooling_type": 2})
RERANKER = found("bert", tensors=["cls.weight", "cls.output.weight"])
UNPOOLED = found("bert")


@pytest.mark.parametrize(
    ("architecture", "keys", "tensors", "kind"),
    [
        ("llama", {}, [], "completion"),
        ("llama", {"pooling_type": 0}, [], "completion"),
        ("dream", {"attention.causal": 0}, [], "completion"),
        ("qwen35", {"pooling_type": 3, "decision.type": "minicpm-ocr-jev"}, ["cls.output.weight"], "completion"),
        ("qwen3", {"pooling_type": 3}, [], "embedding"),
        ("nomic-bert", {"pooling_type": 1}, [], "embedding"),
        ("a-later-encoder", {"pooling_type": 2}, [], "embedding"),
        ("modern-bert", {}, ["cls.weight"], "embedding"),
        ("qwen3", {"pooling_type": 4}, ["cls.output.weight"], "rerank"),
        ("bert", {}, ["cls.weight", "cls.output.weight"], "rerank"),
        ("jina-bert-v2", {"pooling_type": 1}, ["cls.weight"], "rerank"),
    ],
)
def test_the_header_says_what_a_model_is_for(architecture, keys, tensors, kind):
    assert kind_of_model(header_of(architecture, keys, tensors)) == kind


def test_the_classifier_may_be_in_a_later_part():
    assert kind_of_model(joined([header_of("bert"), header_of("", tensors=["cls.output.weight"])])) == "rerank"


@pytest.mark.parametrize(
    ("model", "variables", "expected", "kind"),
    [
        (resolution(), {}, {}, "completion"),
        (resolution(), {"llama_args": "--pooling mean"}, {"--pooling": "mean"}, "completion"),
        (EMBEDDER, {}, {"--embeddings": None}, "embedding"),
        (RERANKER, {}, {"--rerank": None}, "rerank"),
        (UNPOOLED, {}, {"--embeddings": None, "--pooling": "mean"}, "embedding"),
        (UNPOOLED, {"llama_args": "--pooling cls"}, {"--embeddings": None, "--pooling": "cls"}, "embedding"),
        (UNPOOLED, {"llama_env": "LLAMA_ARG_POOLING=cls"}, {"--embeddings": None}, "embedding"),
        (UNPOOLED, {"llama_args": "--reranking"}, {"--rerank": None}, "rerank"),
        (UNPOOLED, {"llama_args": "--pooling rank"}, {"--rerank": None, "--pooling": "rank"}, "rerank"),
        (RERANKER, {"llama_args": "--embedding --pooling rank"}, {"--embeddings": None, "--pooling": "rank"}, "rerank"),
        (RERANKER, {"llama_args": "--pooling cls"}, {"--embeddings": None, "--pooling": "cls"}, "embedding"),
        (EMBEDDER, {"llama_args": {"embeddings": False}}, {"--embeddings": False}, "completion"),
    ],
)
def test_the_plan_adds_what_the_user_has_left_open(model, variables, expected, kind):
    planned = plan(variables, bare(), model)
    assert {flag: value for flag, value in flags(planned).items() if flag in OF_A_KIND} == expected
    assert planned.instances["default"].wanted.endpoints[0].kind == kind


@pytest.mark.parametrize(
    ("model", "args", "warns"), [(UNPOOLED, "", True), (UNPOOLED, "--pooling mean", False), (EMBEDDER, "", False)]
)
def test_only_a_guess_at_the_pooling_gets_a_warning(model, args, warns):
    assert ("how to pool" in "".join(plan({"llama_args": args}, bare(), model).warnings)) == warns


@pytest.mark.parametrize(
    ("model", "args"),
    [(EMBEDDER, "--embeddings"), (RERANKER, "--reranking"), (UNPOOLED, "--embeddings --pooling mean")],
)
def test_a_server_that_had_the_flags_does_not_restart_with_or_without_them(model, args):
    state = serving({"llama_args": args}, found=model)
    assert (plan({"llama_args": args}, state, model).steps, plan({}, state, model).steps) == ([], [])


def test_each_model_on_demand_has_its_own_kind():
    models = {"chat": "lab/chat-GGUF", "vectors": "lab/vectors-GGUF", "ranks": "lab/ranks-GGUF"}
    planned = plan({"llama_models": models}, bare(), sides={"default/2/": EMBEDDER, "default/3/": RERANKER})
    endpoints = planned.instances["default"].wanted.endpoints
    assert [endpoint.kind for endpoint in endpoints] == ["completion", "embedding", "rerank"]
    assert not flags(planned).keys() & set(OF_A_KIND)


@pytest.mark.parametrize(("has_classifier", "kind"), [(True, "rerank"), (False, "embedding")])
def test_a_pin_that_an_earlier_release_stored_learns_its_kind_from_the_file(tmp_path, has_classifier, kind):
    entry = tmp_path / "models" / resolution()["files"][0]["sha256"]
    entry.mkdir(parents=True)
    header = read_local(write_encoder(entry / "data.gguf", has_classifier=has_classifier))[0].header
    del header["has_classifier"]
    pin = format_1.read_pin({"name": "old", "resolution": resolution(header), "originals": {}}, str(tmp_path))
    assert kind_of_model(pin["resolution"]["header"]) == kind
    assert pin["resolution"]["header"] == header | {"has_classifier": has_classifier}
