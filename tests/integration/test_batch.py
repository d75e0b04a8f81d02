"""An embedding model takes a text as long as the context that the plan gives it."""

import json
import urllib.error
import urllib.request

import pytest

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._transfer.headers import read_local
from lab import models
from unit.states import bare, flags, plan, resolution

POOLED = "--embeddings --pooling mean"


def embed(server):
    body = json.dumps({"input": "a b " * 200}).encode()
    with urllib.request.urlopen(f"http://{server.url}/v1/embeddings", body, timeout=60) as reply:
        return json.load(reply)["usage"]["prompt_tokens"]


def test_a_text_longer_than_the_default_batch(start_server):
    model = models.tiny() / "tiny-F16.gguf"
    planned = flags(plan({"llama_args": POOLED}, bare(), resolution(read_local(model)[0].header)))
    sizes = [word for flag in ("--batch-size", "--ubatch-size") for word in (flag, planned[flag])]
    assert embed(start_server("--model", model, *POOLED.split(), *sizes)) > 512
    with pytest.raises(urllib.error.HTTPError):
        embed(start_server("--model", model, *POOLED.split()))
