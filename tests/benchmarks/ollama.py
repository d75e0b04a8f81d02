"""The real Ollama on loopback, with its own defaults."""

import contextlib
import os
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

from lab import tools
from lab.common import CACHE, wait_until
from lab.gateway import free_port

VERSION = "0.24.0"


@contextlib.contextmanager
def serving(model, name, threads):
    """Yields its address."""
    program = tools.from_conda([f"ollama={VERSION}=cpu*"], CACHE / f"ollama-{VERSION}") / "bin/ollama"
    port = free_port()

    def listens():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with tempfile.TemporaryDirectory() as home:
        environment = {"HOME": home, "PATH": os.defpath, "OLLAMA_HOST": f"127.0.0.1:{port}", "OLLAMA_NO_CLOUD": "1"}
        quiet = {"env": environment, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        server = subprocess.Popen([program, "serve"], start_new_session=True, **quiet)
        try:
            wait_until(listens, "Ollama to listen")
            recipe = Path(home, "Modelfile")
            recipe.write_text(f"FROM {model}\nPARAMETER num_thread {threads}\n")
            subprocess.run([program, "create", name, "--file", recipe], check=True, **quiet)
            yield f"127.0.0.1:{port}"
        finally:
            os.killpg(server.pid, signal.SIGTERM)
            server.wait()
