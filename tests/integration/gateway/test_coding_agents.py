"""The real coding agents, each with nothing but a person's folder, through a gateway to a real llama-server."""

import contextlib
import os
import shutil
import signal
import subprocess

import pytest

from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._reports.client_keys import Keyring
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._reports.client_record import Known
from lab import sparse, tools
from lab.common import wait_until
from lab.fleet import KEY
from lab.gateway import Gateway, free_port, route
from unit.entries import loopback_entry, save, server

pytestmark = pytest.mark.slow
ALICE = 'alice\'s "key" $HOME \\ !'
CONTEXT = 262144  # the model has a token for each byte, and their prompts are long
SHAPE = {"block_count": 1, "embedding_length": 64, "feed_forward_length": 64, "attention.head_count": 1}


def opencode(folder, _home):
    off = [f"OPENCODE_DISABLE_{x}=1" for x in ("MODELS_FETCH", "AUTOUPDATE", "DEFAULT_PLUGINS", "LSP_DOWNLOAD")]
    return ["env", f"OPENCODE_CONFIG={folder}/opencode.json", *off, tools.opencode() / "opencode", "run", "Hello"]


def claude_code(folder, _home):
    return [tools.coding_agent("claude"), "--settings", folder / "claude-code.json", "-p", "Hello"]


def codex(folder, home):
    (home / ".codex").mkdir()
    shutil.copy(folder / "codex.toml", home / ".codex/config.toml")
    return [tools.coding_agent("codex"), "exec", "--skip-git-repo-check", "Hello"]


def continue_cli(folder, _home):
    return [tools.coding_agent("cn"), "--config", folder / "continue.yaml", "-p", "Hello"]


@contextlib.contextmanager
def started(command, home):
    """Its proxy is a closed port, so that it reaches nothing but the gateway."""
    proxies = dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY"), f"http://127.0.0.1:{free_port()}")
    environment = {"HOME": str(home), "PATH": os.environ["PATH"], "NO_PROXY": "127.0.0.1", **proxies}
    process = subprocess.Popen(command, cwd=home, env=environment, stdin=subprocess.DEVNULL, start_new_session=True)
    try:
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@pytest.mark.parametrize("agent", [opencode, claude_code, codex, continue_cli])
def test_an_agent_gets_an_answer_with_a_persons_folder(agent, node, tmp_path):
    model = sparse.write(tmp_path / "roomy.gguf", "llama", SHAPE | {"context_length": CONTEXT})
    own = route(node("roomy", "--n-predict", 16, context=CONTEXT, file=model).port, "roomy", keys={"alice": ALICE})
    with Gateway() as gateway:
        fleet = Known([server(own["node"], "roomy", [KEY], context=CONTEXT)], [loopback_entry("g", gateway.load(own))])
        save(tmp_path / "output", fleet, Keyring(named={"alice": [ALICE]}))
        home = tmp_path / "home"
        home.mkdir()
        folder = (tmp_path / "output/named-keys/alice").rename(home / "settings")

        def generated():
            return gateway.metric("tokens_total", model="roomy", direction="generated")

        # The model never ends an answer by itself, and an agent may then ask it to go on. One answer is enough.
        with started(agent(folder, home), home) as process:
            wait_until(lambda: process.poll() is not None or generated(), "an answer", 600)
        print(gateway.log)
        assert generated()
        assert {(row.key, row.model, row.errors) for row in gateway.usage if row.model} == {("alice", "roomy", 0)}
