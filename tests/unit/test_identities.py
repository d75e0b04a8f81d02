"""Names that live on deployed nodes, as release 0.1.0 computes them.

Each is a digest of a dictionary, so a key that is renamed or added makes a new name. Every fleet would then
compile, or look up its model. Correct the code, and leave these strings as they are.
They also depend on the made-up machines and model in boards.py and states.py, and on nothing of this machine.
"""

import pytest

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._contracts.recipe import engine_name
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._contracts.router import sign
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._gateway.routes import route_to
from unit import states

ORIN = "orin-nano-jp6"
UPSTREAM_ARCHIVE = {"llama_engine": "archive", "llama_archive_sha256": "a" * 64}
OWN_ARCHIVE = {**UPSTREAM_ARCHIVE, "llama_archive_url": "https://files.example/llama.tar.gz"}
DOCKER = {"llama_runtime": "docker"}
SHORT_TAG = engine_name({"kind": "image", "image": "ghcr.io/ggml-org/llama.cpp:server-v1.0.0"})


def identities(board="cpu", variables=None):
    """What a run on this board would name, with that release's default version."""
    variables, state = {"llama_version": "v1.0.0", **(variables or {})}, states.bare(board, engines={SHORT_TAG: True})
    plan = states.plan(variables, state, states.resolution())
    assert plan.problems == []
    (order,) = plan.work["releases"]
    return {"engine": engine_name(order["spec"]["engine"]), "pin": order["pin"]["name"]}


@pytest.mark.parametrize(
    ("expected", "board", "variables"),
    [
        ("source-v1.0.0-ea06ac2458d3", ORIN, {}),
        ("source-v1.0.0-e7db94086af3", "orin-nano-jp5", {}),
        ("source-v1.0.0-516c6172f5d7", "spark", {}),
        ("source-v1.0.0-254d58a86f7b", "cpu", {}),
        ("source-b9222-96c5d3bdbea8", "cpu", {"llama_version": "b9222", "llama_cmake_options": "-DGGML_OPENMP=OFF"}),
        ("archive-19a33899425a", "cpu", OWN_ARCHIVE),
        ("archive-v1.0.0-9fddf7cf0138", "cpu", UPSTREAM_ARCHIVE),
        ("existing-a8bd9f9b7a3f", "cpu", {"llama_engine": "existing", "llama_engine_path": "/opt/llama-server"}),
        ("image-747a4fb3a502", ORIN, DOCKER),
        ("image-0d9f5a90b0d8", "cpu", {**DOCKER, "llama_image": "registry.example/llama.cpp:server"}),
    ],
)
def test_engine_ids(expected, board, variables):
    assert identities(board, variables)["engine"] == expected


@pytest.mark.parametrize(
    ("expected", "variables"),
    [
        ("1a790538a22b-634635", {"llama_model": "lab/tiny-GGUF:F16"}),
        ("bf5cf9fbd626-634635", {"llama_model": "lab/tiny-GGUF"}),
        ("2a6a58263b8c-634635", {"llama_model": "lab/tiny-GGUF/tiny-F16.gguf"}),
        ("272e837e5b31-634635", {"llama_model": "https://files.example/tiny.gguf"}),
        ("050b60028546-634635", {"llama_model": "/srv/tiny.gguf"}),
        ("1a790538a22b-74234e", {"llama_mmproj": "none"}),
        ("1a790538a22b-ae80a9", {"llama_mmproj": "mmproj-F16.gguf"}),
    ],
)
def test_pin_names(expected, variables):
    assert identities(variables=variables)["pin"] == expected


@pytest.mark.parametrize(
    ("expected", "tls", "is_gateway"),
    [
        ("orin-01-a008ff01", False, False),
        ("orin-01-7baa9790", True, False),
        ("orin-01-8c45339b", False, True),
    ],
)
def test_names_of_servers_in_the_metrics(expected, tls, is_gateway):
    server = states.ENDPOINT._replace(tls=tls)
    route = route_to("orin.01", "192.0.2.1", server, is_gateway)
    assert route["server"] == expected


@pytest.mark.parametrize(
    ("expected", "alias"), [("serving-be726b616020", "tiny"), ("serving-55f5c4e964d9", 'modèle "2"')]
)
def test_the_sign_by_which_a_gateway_knows_a_server(expected, alias):
    assert sign(alias) == expected
