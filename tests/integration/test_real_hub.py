"""The Hub client against the real Hub. It needs the network, and moves about 3 MB."""

import hashlib
import os
import re
from contextlib import closing

import pytest

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base import http
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base.errors import FleetError
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._models.hub import Hub, file_url
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._models.resolve import resolve
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._transfer.download import fetch
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._transfer.headers import read_remote
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._settings.model_source import parse_model

ENDPOINT = os.environ.get("HF_ENDPOINT", "https://huggingface.co")
REPO = "HuggingFaceTB/SmolLM2-135M-Instruct"
WEIGHTS_SHA256 = "5af571cbf074e6d21a03528d2330792e532ca608f24ac70a143f6b369968ab8c"
WEIGHTS_SIZE = 269060552
MERGES_GIT_ID = "69503b13f727ba3812b6803e97442a6de05ef5eb"


@pytest.fixture(scope="module")
def hub():
    return Hub(ENDPOINT, token=None)


@pytest.fixture(scope="module")
def commit(hub):
    return hub.commit(REPO, "main")


def test_a_branch_is_pinned_to_a_commit(hub, commit):
    assert re.fullmatch("[0-9a-f]{40}", commit)
    assert hub.commit(REPO, commit) == commit


def test_the_tree_has_checksums_for_large_files(hub, commit):
    files = hub.files(REPO, commit)
    assert files["model.safetensors"] == (WEIGHTS_SIZE, WEIGHTS_SHA256)
    assert files["config.json"].sha256 is None


def test_a_range_is_served(commit):
    url = file_url(ENDPOINT, REPO, commit, "model.safetensors")
    with closing(http.get(url, headers={"Range": "bytes=8-9"})) as response:
        assert (response.offset, response.total, response.read(10)) == (8, WEIGHTS_SIZE, b'{"')
    with pytest.raises(FleetError, match="safetensors format"):
        read_remote(url, token=None)


def test_a_download_is_verified_and_resumed(hub, commit, tmp_path, monkeypatch):
    url, partial = file_url(ENDPOINT, REPO, commit, "merges.txt"), tmp_path / "partial"
    size = hub.files(REPO, commit)["merges.txt"].size
    options = {"size": size, "token": None, "progress": lambda *_: None, "gguf": False}
    checksum = fetch(url, partial, sha256=None, **options)
    data = partial.read_bytes()
    assert hashlib.sha1(b"blob %d\0" % size + data).hexdigest() == MERGES_GIT_ID

    offsets, get = [], http.get

    def watched_get(*arguments):
        response = get(*arguments)
        offsets.append(response.offset)
        return response

    monkeypatch.setattr(http, "get", watched_get)
    partial.write_bytes(data[:100000])
    assert fetch(url, partial, sha256=checksum, **options) == hashlib.sha256(data).hexdigest()
    assert (offsets, partial.read_bytes()) == ([100000], data)


def test_a_repository_without_ggufs_says_so():
    with pytest.raises(FleetError, match="no GGUF file, only safetensors"):
        resolve(
            {"model": parse_model(f"hf.co/{REPO}", ENDPOINT), "mmproj": "auto", "endpoint": ENDPOINT, "token": None},
            None,
        )
