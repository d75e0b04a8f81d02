import os

import pytest

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base import http
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base.errors import FleetError
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._transfer import headers
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._transfer.headers import read_local, read_remote
from unit.module_utils.model_fakes import FileServer, model, running


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(http, "LOOKUP_RETRY_DELAYS", (0, 0))
    with running(FileServer()) as made:
        yield made


@pytest.mark.parametrize(("ranges", "requests"), [(True, 3), (False, 1)])
def test_a_ten_megabyte_header_takes_few_requests(server, ranges, requests):
    data = model(tokens=["t" * 32] * 262144)
    server.ranges = ranges
    found, size = read_remote(server.put("/m", data), None)
    assert (found.header["vocab_size"], size, len(server.requests)) == (262144, len(data), requests)


def test_hiccups_are_ridden_out(server):
    server.faults = [{"status": 503}, {"stop_after": 10}]
    assert read_remote(server.put("/m", model()), None)[0].header["architecture"] == "llama"


def test_a_server_need_not_tell_the_size(server):
    server.ranges, server.faults = False, [{"sized": False}]
    assert read_remote(server.put("/m", model()), None)[1] is None


@pytest.mark.parametrize("length", [0, 30, -1])
def test_a_truncated_file_is_refused_before_the_download(server, length):
    with pytest.raises(FleetError, match="truncated"):
        read_remote(server.put("/m", model()[:length]), None)


def test_the_time_for_a_header_is_bounded(server, monkeypatch):
    monkeypatch.setattr(headers, "HEADER_TIMEOUT", -1)
    with pytest.raises(FleetError, match="did not send a GGUF header within"):
        read_remote(server.put("/m", model()), None)


def test_a_pipe_or_a_missing_file_is_refused(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(FleetError, match="not a regular file"):
        read_local(tmp_path / "pipe")
    with pytest.raises(FleetError, match="No such file"):
        read_local(tmp_path / "missing")
