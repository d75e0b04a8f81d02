import contextlib

import pytest

import lab
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._contracts.router import sign
from lab.fleet import KEY
from lab.gateway import Gateway
from lab.puppet import Puppet

OTHER_SYSTEMS = ["debian-11", "debian-13", "jetpack-6"]


@pytest.fixture(params=["debian-12", *(pytest.param(name, marks=pytest.mark.slow) for name in OTHER_SYSTEMS)])
def gateway(request):
    with Gateway(request.param) as running:
        yield running
        print(running.log[-3000:])
        faults = [line for line in running.log.splitlines() if "Traceback" in line or "Warning" in line]
        assert faults == []


@pytest.fixture
def puppet():
    with contextlib.ExitStack() as stack:
        yield lambda *arguments: stack.enter_context(Puppet(*arguments))


@pytest.fixture
def build():
    return "current"


@pytest.fixture
def node(start_server, tmp_path):
    """A real server with its gate open."""

    def start(model="tiny", *flags, keys=(KEY,), context=1024, file=None):
        gate = tmp_path / f"gate-{sign(model)}"
        gate.mkdir(exist_ok=True)
        (gate / "index.html").write_text(sign(model))
        file = file or lab.models.tiny() / "tiny-F16.gguf"
        sized = ["--ctx-size", 2 * context, "--parallel", 2]
        return start_server("-m", file, "--alias", model, "--path", gate, "--api-key", ",".join(keys), *sized, *flags)

    return start
