import itertools
import json

import pytest

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base.sizes import GIB
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._contracts.spec import models_of, read_spec
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._fleet.plan import plan_fleet
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._gateway.routes import routes_to
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._plan.outcome import intended_outcome
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._resolve.fleet import Fleet
from unit import nodes
from unit.states import HEADER, bare, flags, idle, node, plan, resolution, serving


def with_models(models, **more):
    return {"llama_model": None, "llama_models": models, **{f"llama_{name}": value for name, value in more.items()}}


def sized(gibibytes, **more):
    found = resolution(HEADER | {"tensor_bytes": int(gibibytes * GIB)}, **more)
    found["files"][0]["sha256"] = str(gibibytes)
    return found


def machine(gibibytes, **more):
    state = bare(**more)
    state["hardware"]["memory"]["total"] = gibibytes * GIB
    return idle(state)


THREE = {"a": "lab/a", "b": "lab/b", "c": "lab/c"}
KEYS = ("default", "default/2/", "default/3/")


@pytest.mark.parametrize(
    "written",
    [
        {"tiny": "lab/tiny-GGUF", "other": {"llama_model": "lab/other-GGUF"}},
        '{"tiny": {"model": "lab/tiny-GGUF"}, "other": "lab/other-GGUF"}',
        ["lab/tiny-GGUF", {"model": "lab/x", "alias": "other"}],
        "lab/tiny-GGUF:Q8_0, lab/other-GGUF",
        {"tiny": {"args": "llama-server -hf lab/tiny-GGUF -c 4096"}, "other": "gemma4-e2b-128k"},
    ],
)
def test_the_forms_that_people_write(written):
    server = nodes.server(with_models(written))
    assert [model.alias for model in server.models] == ["tiny", "other"]
    assert (server.port, server.runtime, len(server.assets)) == (8080, "native", 2)


def test_a_model_inherits_from_its_instance_and_the_router_keeps_only_its_own_flags():
    models = {"a": {"model": "lab/a", "args": "--temp 0", "alias": "gpt-4o", "idle_timeout": "never"}, "b": "lab/b"}
    spec = plan(with_models(models, args="--top-k 3 --timeout 9", idle_timeout="2m"), bare()).work["releases"][0][
        "spec"
    ]
    first, second = (dict(model["flags"]) for model in models_of(spec))
    assert dict(spec["flags"]).keys() == {"--host", "--port", "--models-max", "--timeout"}
    assert (first["--top-k"], first["--temp"], "--sleep-idle-seconds" in first) == ("3", "0", False)
    assert (second["--top-k"], "--temp" in second, second["--sleep-idle-seconds"]) == ("3", False, "120")
    assert read_spec(json.loads(json.dumps(spec))) == spec


@pytest.mark.parametrize(
    ("models", "told"),
    [
        ({"a": {"model": "lab/a", "port": 9000}}, "llama_models.a: llama_port belongs to the whole instance"),
        ({"a": {"args": "llama-server -hf lab/a --port 9000"}}, "llama_port belongs to the whole instance"),
        ({"a": {"model": "lab/a", "ctxsize": 512}}, "Did you mean llama_ctx_size"),
        ({"a": None}, "llama_models.a: No model is named"),
        ({"a;b": "lab/a"}, "would cut the name a;b"),
        ({"default": "lab/a"}, "keeps the name default"),
        ({"a:b": "lab/a", "a-b": "lab/b"}, "Several models have the name a-b"),
        (["lab/a:Q8_0", "lab/a:F16"], "Several models have the name a"),
        ({"a": {"model": "lab/a", "args": {"reverse-prompt": "###"}}}, "would cut the value of --reverse-prompt"),
        ({"a": {"model": "lab/a", "args": "-l 1+1 -l 2+1"}}, "passes on only one -l"),
        ({"a": {"model": "lab/a", "args": "--models-max 9"}}, "the memory plan decides"),
        ({str(n): "lab/a" for n in range(33)}, "the limit for one instance is 32"),
        ('{"a": ', "must map names to models"),
    ],
)
def test_mistakes(models, told):
    (problem,) = nodes.problems(with_models(models))
    assert told in problem


@pytest.mark.parametrize(("written", "seconds"), [(90, 90), ("10m", 600), ("2 hours", 7200), ("never", 0), (False, 0)])
def test_an_idle_timeout(written, seconds):
    planned = flags(plan({"llama_idle_timeout": written}, bare()))
    assert planned.get("--sleep-idle-seconds") == (str(seconds) if seconds else None)


@pytest.mark.parametrize("setting", [with_models(THREE), {"llama_idle_timeout": 60}])
def test_an_old_version_is_refused_before_its_compile(setting):
    assert "needs llama.cpp v1.1.0 or later" in plan(setting | {"llama_version": "b9222"}, bare()).problems[0]


@pytest.mark.parametrize(("memory", "at_once"), [(8, 1), (12, 2), (16, 3)])
@pytest.mark.parametrize("order", list(itertools.permutations((5, 3, 1))))
def test_any_models_that_may_be_loaded_at_once_fit(memory, at_once, order):
    planned = plan(
        with_models(THREE, ctx_size=2048), machine(memory), sides=dict(zip(KEYS, map(sized, order), strict=True))
    )
    assert (planned.problems, flags(planned)["--models-max"]) == ([], str(at_once))
    assert sum((5, 3, 1)[:at_once]) * GIB < planned.work["releases"][0]["memory"]["main"] <= memory * GIB * 7 / 8


def test_a_large_model_does_not_shrink_a_small_one_and_a_neighbour_keeps_its_memory():
    sides = dict(zip(KEYS, map(sized, (5, 1, 1.5)), strict=True)) | {"always": sized(0.5)}
    instances = {"default": {"models": THREE}, "always": {"port": 8081, "ctx_size": 2048}}
    planned = plan({"llama_instances": instances}, machine(8, instances=list(instances)), sides=sides)
    large, small, _other = (int(dict(x["flags"])["--ctx-size"]) for x in planned.work["releases"][0]["spec"]["models"])
    assert large < small
    assert sum(order["memory"]["main"] for order in planned.work["releases"]) <= 7 * GIB


def test_a_model_that_does_not_fit_alone_is_named():
    planned = plan(with_models(THREE), machine(8), sides={"default/2/": sized(9)})
    assert planned.problems[0].startswith("b does not fit in memory")


def test_each_model_has_its_own_files_and_route_and_a_second_run_changes_nothing():
    variables = with_models({"a": "lab/a", "b": {"model": "lab/b", "args": "--lora /srv/l.gguf"}})
    sides = {"default/2/": sized(1, projector_size=100), "default/2/lora": sized(0.01)}
    state = serving(variables, gated=True, sides=sides)
    spec = state["instances"]["default"]["release"]["spec"]
    assert [[file["role"] for file in model["files"]] for model in models_of(spec)] == [
        ["model"],
        ["model", "mmproj", "lora"],
    ]
    planned = plan_fleet(Fleet({"orin": node(variables, state, False, gated=True)})).nodes["orin"]
    assert (planned.steps, planned.problems, planned.instances["default"].serving.aliases) == ([], [], ["a", "b"])
    routes = routes_to({"orin": intended_outcome(planned)}, "gate", [])
    assert [(route["model"], route["on_demand"]) for route in routes] == [("a", True), ("b", True)]
    fewer = plan(with_models({"a": "lab/a"}), state, gated=True)
    assert fewer.instances["default"].needs_new_route
    assert "for a change of --models-max, llama_models" in fewer.steps[-1]


def test_only_the_model_that_needs_it_gets_the_smaller_cache():
    models = {"a": {"model": "lab/a", "ctx_size": 32768}, "b": {"model": "lab/b", "ctx_size": 16384}}
    planned = plan(with_models(models), machine(8), sides={"default": sized(1), "default/2/": sized(5)})
    assert [step.split(" for ")[1][0] for step in planned.steps if "q8_0" in step] == ["b"]
