"""Green means that the model makes sense."""

import pytest

from lab.fleet import Node

REAL = {"model": "lab/SmolLM2-135M-Instruct-GGUF"}
GARBLED = {**REAL, "args": "--override-kv llama.attention.layer_norm_rms_epsilon=float:1000"}
WARNING = "may be producing nonsense"


def test_a_change_that_garbles_a_model_is_undone(changed_site, stays_up):
    assert WARNING not in changed_site.run(limit="lab-a", a=REAL).succeeded().text
    with stays_up(Node("lab-a"), restarts=True):
        changed_site.run(limit="lab-a", a=GARBLED).failed("passed the output check before this change", "serving again")
    assert WARNING in changed_site.run(limit="lab-a", a=GARBLED, force=True).succeeded().text
    assert WARNING in changed_site.run(limit="lab-a", a=GARBLED, playbook="status.yml").succeeded().text


@pytest.mark.slow
def test_embeddings_are_proven_on_the_route_that_clients_use(changed_site):
    def with_flags(flags, alias="vectors"):
        return {"instances": {"default": None, "vectors": {"port": 8081, "alias": alias, "args": flags}}}

    changed_site.run(a=with_flags("--embeddings", "smol")).failed("both are named smol")
    changed_site.run(a=with_flags("--embeddings")).failed("--pooling mean")
    assert WARNING not in changed_site.run(a=with_flags("--embeddings --pooling mean")).succeeded().text
