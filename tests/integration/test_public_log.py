"""What may be published of a real llama-server's log."""

import contextlib
import signal

import pytest

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base.public_log import public_lines
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._server.client import Deadline, Server
from lab import models

PRIVATE = "zqdiary"
TEXT = f"{PRIVATE}\nmain: {PRIVATE}\nCUDA error {PRIVATE}"
CHAT = {"messages": [{"role": "user", "content": TEXT}], "max_tokens": 2}


@pytest.mark.parametrize("flags", [[], ["--verbose"]], ids=["usual", "verbose"])
def test_the_start_stays_and_what_clients_sent_goes(start_server, capfd, flags):
    running = start_server("-m", models.tiny() / "tiny-F16.gguf", *flags)
    requests = [
        ("/completion", {"prompt": TEXT, "n_predict": 2}),
        ("/completion", {"prompt": "a", "n_predict": 2, "grammar": TEXT}),
        ("/v1/chat/completions", CHAT),
        ("/v1/chat/completions", {**CHAT, "tool_choice": TEXT}),
    ]
    for path, body in requests:
        with contextlib.closing(Server(running.url).send(path, Deadline(60), body)) as call:
            call.reply()
    running.process.send_signal(signal.SIGTERM)
    running.process.wait(30)

    log = "".join(capfd.readouterr())
    public = "\n".join(public_lines(log))
    assert PRIVATE in log
    assert PRIVATE not in public
    assert "loading model" in public
    assert "operator(): <left out" in public
