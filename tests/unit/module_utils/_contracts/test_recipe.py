import re

import pytest

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._contracts.recipe import engine_name
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._platforms.engine import choose_engine
from unit.boards import NVCC, hardware, nvcc
from unit.nodes import server


def recipe_for(backend, changes=None):
    state = {"hardware": hardware("orin-nano-jp6", changes), "engines": {}}
    return choose_engine(server({"llama_backend": backend}), state).recipe


@pytest.mark.parametrize("version", ["v1.0.0", "pull/123/head", "a/../../b", "x" * 200])
def test_a_name_is_one_short_file_name(version):
    assert re.fullmatch(r"source-[\w.-]{1,23}-[0-9a-f]{12}", engine_name({"kind": "source", "version": version}))


def test_an_orin_without_nvcc_runs_the_engine_of_a_twin_that_has_it():
    assert recipe_for("cuda", {NVCC: None}) == recipe_for("cuda") != recipe_for("cuda", {NVCC: nvcc("12.9")})
