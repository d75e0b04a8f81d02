"""Real llama-servers on loopback, from the lab's engines."""

import os
import signal
import subprocess
from dataclasses import dataclass

import pytest

import lab
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._server.client import Deadline, ProbeError, Server
from lab.gateway import free_port


@dataclass
class Running:
    port: int
    process: subprocess.Popen

    @property
    def url(self):
        return f"127.0.0.1:{self.port}"

    def alive(self):
        return self.process.poll() is None


@pytest.fixture(params=["current", pytest.param("old", marks=pytest.mark.slow)])
def build(request):
    """Runs a test on each build. `@pytest.mark.parametrize("build", ["current"])` keeps it to one."""
    return request.param


@pytest.fixture
def start_server(build, tmp_path):
    """`start_server(*flags)` returns a server that has loaded, or with `wait=False` one that has just been started."""
    program = (lab.engine_dir() if build == "current" else lab.old_engine_dir()) / "llama-server"
    # A router lists the models in the user's caches, and any server reads LLAMA_ARG_* variables.
    environment = {"HOME": str(tmp_path), "PATH": os.defpath}
    started = []

    def start(*flags, wait=True, port=None):
        port = port or free_port()
        command = [program, "--host", "127.0.0.1", "--port", port, "--threads", 1, "--metrics", *flags]
        running = Running(port, subprocess.Popen(list(map(str, command)), env=environment, start_new_session=True))
        started.append(running.process)
        if wait:
            _wait_until_loaded(running, "https" if "--ssl-cert-file" in flags else "http")
        return running

    yield start
    for process in started:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)  # the group holds a router's children too
        process.wait()


def _wait_until_loaded(running, scheme):
    server = Server(f"{scheme}://{running.url}", validate_certs=False)
    deadline = Deadline(120, running.alive)
    while deadline.left:
        deadline.pause()
        try:
            if server.get("/health", deadline).status == 200:
                return
        except ProbeError as error:
            if error.kind != "refused":
                raise
    pytest.fail("llama-server did not load")
