import pytest

from unit import nodes
from unit.states import HEADER, bare, docker, flags, idle, plan, resolution

WITH_LAYERS = HEADER | {"block_tensors": {"nextn.eh_proj.weight": "27:9000"}}
SMALL = HEADER | {"tensor_bytes": 10**8, "metadata": HEADER["metadata"] | {"embedding_length": 768}}


def with_draft(args, header=SMALL):
    found = resolution(header)
    found["files"][0].update(role="draft", name="small.gguf", sha256="d" * 64)
    return plan({"llama_args": args}, idle(bare()), sides={"default/model-draft": found})


@pytest.mark.parametrize(
    ("header", "kind"),
    [
        (SMALL, "draft-simple"),
        (SMALL | {"block_tensors": WITH_LAYERS["block_tensors"]}, "draft-simple"),
        (WITH_LAYERS, "draft-mtp"),
        (SMALL | {"architecture": "eagle3"}, "draft-eagle3"),
        (SMALL | {"architecture": "dflash"}, "draft-dflash"),
    ],
)
def test_a_draft_model_is_used(header, kind):
    assert flags(with_draft("--model-draft org/small:Q8_0", header))["--spec-type"] == kind


def test_a_draft_model_that_the_users_own_type_leaves_idle_is_named():
    planned = with_draft("--model-draft org/small:Q8_0 --spec-type ngram-simple")
    assert flags(planned)["--spec-type"] == "ngram-simple"
    assert any("never uses it" in warning for warning in planned.warnings)


@pytest.mark.parametrize(
    ("variables", "source"),
    [
        ({"llama_args": "-hfd org/small:Q8_0"}, "org/small:Q8_0"),
        ({"llama_args": "llama-server --hf-repo-draft org/small"}, "org/small"),
        ({"llama_args": "llama-server -hfd org/small -md small-F16.gguf"}, "org/small/small-F16.gguf"),
        ({"llama_env": {"LLAMA_ARG_SPEC_DRAFT_HF_REPO": "org/small:Q8_0"}}, "org/small:Q8_0"),
    ],
)
def test_a_draft_from_the_hub_is_a_side_file(variables, source):
    server = nodes.server(variables)
    assert (server.args, server.env) == ({"--model-draft": "model-draft"}, {})
    assert server.assets[1].label == source


def test_a_type_without_its_drafter_is_refused_before_anything_is_fetched():
    variables = {"llama_args": "--spec-type draft-mtp"}
    (problem,) = plan(variables, bare()).problems
    assert "needs a drafter" in problem
    assert plan(variables, bare(), resolution(WITH_LAYERS)).problems == []
    assert plan(variables, bare(), resolution() | {"draft_header": WITH_LAYERS}).problems == []


@pytest.mark.parametrize(
    ("variables", "is_left_out", "is_tried"),
    [
        ({"llama_runtime": "docker"}, True, False),
        ({"llama_runtime": "docker", "llama_mmproj": "org/vision/mmproj-F16.gguf"}, False, True),
        ({}, False, False),
    ],
)
def test_an_image_that_aborts_on_pictures_gets_no_automatic_projector(variables, is_left_out, is_tried):
    state = idle(bare("orin-nx-jp6", docker=docker()))
    planned = plan({"llama_model": "org/vision:Q8_0", **variables}, state, resolution(projector_size=10**8))
    assert ("--no-mmproj" in flags(planned)) == is_left_out
    assert any("abort on a picture" in step for step in planned.steps) == is_left_out
    assert ("must_see" in planned.work["releases"][0]) == is_tried
