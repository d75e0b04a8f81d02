import hashlib
import io
import shutil
import subprocess
import sys
import time
import zipfile

import pytest

from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._plan import node_files
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._settings.role_data import UNITS

SYSTEM_PYTHONS = filter(None, (shutil.which(f"python3.{minor}", path="/usr/bin") for minor in range(8, 20)))


def install(python, folder):
    program = folder / "llamafleet"
    program.write_bytes(node_files.agent(python))
    program.chmod(0o755)
    return program


def test_the_agent_is_the_same_bytes_on_another_day(monkeypatch):
    first = node_files.agent("/usr/bin/python3")
    node_files._zipped_sources.cache_clear()
    monkeypatch.setattr(time, "time", lambda: 2e9)
    assert node_files.agent("/usr/bin/python3") == first
    members = zipfile.ZipFile(io.BytesIO(first)).infolist()
    assert {(each.date_time[0], each.compress_type) for each in members} == {(1980, zipfile.ZIP_STORED)}


@pytest.mark.parametrize("python", [sys.executable, *SYSTEM_PYTHONS])
def test_every_hook_and_job_loads_with_the_standard_library_alone(python, tmp_path):
    result = subprocess.run([python, "-I", "-S", install(python, tmp_path), "check"], capture_output=True, check=False)
    assert (result.returncode, result.stderr) == (0, b"")


def test_the_agent_runs_by_itself_and_tells_a_person_what_it_is(tmp_path):
    result = subprocess.run([install(sys.executable, tmp_path)], capture_output=True, text=True, check=False)
    assert result.returncode == 1
    assert "run by systemd" in result.stderr


def test_only_what_differs_on_a_node_is_outdated():
    contents = [node_files.agent("/usr/bin/python3"), *(text.encode() for text in UNITS.values())]
    installed = {path: hashlib.sha256(each).hexdigest() for path, each in zip(node_files.PATHS, contents, strict=True)}
    state = {"python": "/usr/bin/python3", "installed": installed}
    assert node_files.has_agent(state)
    assert not node_files.has_agent(state | {"python": "/opt/python"})
    assert node_files.outdated_units(state) == []
    installed["/etc/systemd/system/llamafleet@.service"] = None
    assert node_files.outdated_units(state) == ["llamafleet@.service"]
