"""What a real engine tells of its backends."""

import shutil
import tempfile
from pathlib import Path

import pytest

import lab
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._engines import backends
from unit import boards


@pytest.fixture
def folder():
    """One that an ordinary user can enter, as the engine is not asked as root."""
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o755)
        yield Path(name)


def test_an_engine_is_asked_and_its_libraries_count_while_their_driver_is_broken(folder):
    shutil.copytree(lab.engine_dir(), folder / "bin", symlinks=True)
    executable, hardware = str(folder / "bin/llama-server"), boards.hardware("nvidia")
    assert backends.of_executable(executable, hardware) == []

    (folder / "bin/libggml-vulkan.so").touch()
    assert backends.of_executable(executable, hardware) == ["vulkan"]
