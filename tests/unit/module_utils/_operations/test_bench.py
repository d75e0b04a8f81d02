import json
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base.errors import FleetError
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base.sizes import GIB
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._operations import bench
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._server.client import Deadline, Server

TIMINGS = {"prompt_n": 3, "predicted_n": 2, "prompt_per_second": 30, "predicted_per_second": 2.345678}


def setup(family="orin", cores=6, memory=7.4, flags=()):
    hardware = {
        "board": {"family": family, "name": "A board"},
        "cpu": {"cores": cores, "features": "f00"},
        "memory": {"total": int(memory * GIB)},
        "gpus": [],
    }
    spec = {"files": [{"role": "model", "sha256": "abc"}], "engine": {"kind": "source"}, "flags": flags}
    return bench.setup_of(hardware, spec)


def test_a_jetson_in_another_power_mode_is_a_twin_but_a_smaller_module_is_not():
    assert setup(cores=4, memory=7.6) == setup()
    assert setup(memory=3.5) != setup()


def test_other_machines_need_the_same_cores():
    assert setup("generic", cores=4) != setup("generic")


def test_only_flags_that_affect_speed_are_reported():
    flags = [
        ["--port", "1"],
        ["--ctx-size", "2048"],
        ["--connect-code", "s3cret"],
        ["--threads", "4"],
        ["-ot", "a=CPU"],
    ]
    assert setup(flags=flags)["flags"] == {"--threads": "4", "-ot": "a=CPU"}


@pytest.mark.parametrize(
    ("before", "after", "others"),
    [
        (("0", "100"), ("0", "420"), False),
        (("0", "100"), ("0", "421"), True),
        (("1", "100"), ("0", "420"), True),
        (("0", "100"), ("1", "420"), True),
        (("0", "1.23456e+07"), ("0", "1.2346e+07"), False),
        (("0", "1.23456e+07"), ("0", "1.2347e+07"), True),
    ],
)
def test_other_clients_show_in_the_counters(before, after, others):
    names = ("requests_processing", "tokens_predicted_total")
    looks = (dict(zip(names, each, strict=True)) for each in (before, after))
    assert bench.served_others(*looks, our_tokens=320) is others


@pytest.mark.parametrize(("seconds", "repeats"), [(1, 5), (130, 3), (400, 1)])
def test_a_slow_server_gets_fewer_repeats(monkeypatch, seconds, repeats):
    deadline = SimpleNamespace(left=600)
    monkeypatch.setattr(bench, "_sample", lambda *_: setattr(deadline, "left", deadline.left - seconds))
    assert len(bench._repeat(None, [1], 2, deadline)) == repeats


def sample_of(*steps):
    """Sample a server that takes these steps: seconds to wait, or an event to send."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n: ping\n\n")
            for step in steps:
                if isinstance(step, dict):
                    self.wfile.write(f"data: {json.dumps(step)}\n\n".encode())
                else:
                    time.sleep(step)

    with HTTPServer(("127.0.0.1", 0), Handler) as mock:
        threading.Thread(target=mock.handle_request, daemon=True).start()
        return bench._sample(Server(f"127.0.0.1:{mock.server_port}"), [1, 2, 3], 2, Deadline(10))


def test_the_first_token_is_neither_the_headers_nor_the_last_one():
    start = time.monotonic()
    sample = sample_of(0.1, {"content": "a"}, 0.6, {"timings": TIMINGS})
    assert 100 <= sample.pop("first_token_ms") < (time.monotonic() - start - 0.3) * 1000
    assert sample == {"prompt_tokens_per_second": 30, "generated_tokens_per_second": 2.35}


@pytest.mark.parametrize(
    ("last", "words"),
    [
        ({"timings": {**TIMINGS, "prompt_n": 1}}, "read 1 of 3"),
        ({"timings": {**TIMINGS, "predicted_n": 1}}, "generated 1 of 2"),
        ({"error": {"message": "Compute error."}}, "Compute error"),
        ({"content": "b"}, "Its log says why"),
    ],
)
def test_a_request_that_did_other_work_than_asked_is_no_sample(last, words):
    with pytest.raises(FleetError, match=words):
        sample_of({"content": "a"}, last)
