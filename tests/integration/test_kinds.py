"""With the flags that the plan takes from a header, the real server does what the model is for."""

import pytest

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base.diagnosis import explain
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._server.client import ProbeError, Server
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._server.probe import probe
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._transfer.headers import read_local
from lab.encoder import write_encoder
from unit.states import bare, flags, plan, resolution

OF_A_KIND = ("--embeddings", "--rerank", "--pooling")


@pytest.mark.parametrize(
    ("shape", "kind"),
    [({"pooling": "CLS"}, "embedding"), ({}, "embedding"), ({"has_classifier": True}, "rerank")],
)
def test_an_encoder_needs_no_flag(start_server, tmp_path, shape, kind):
    model = write_encoder(tmp_path / "encoder.gguf", **shape)
    planned = flags(plan({}, bare(), resolution(read_local(model)[0].header)))
    words = [word for flag in OF_A_KIND if flag in planned for word in (flag, planned[flag]) if word]
    found = probe(Server(start_server("--model", model, *words).url), pooling=True, timeout=60)
    assert (found["kind"], found["sensible"]) == (kind, True if kind == "embedding" else None)


def test_an_encoder_that_is_asked_for_text_names_the_flag(start_server, tmp_path):
    server = start_server("--model", write_encoder(tmp_path / "encoder.gguf"))
    with pytest.raises(ProbeError) as failure:
        probe(Server(server.url), timeout=60)
    assert "Add --embeddings" in explain(f"llamafleet: {failure.value} [probe_failed]")
