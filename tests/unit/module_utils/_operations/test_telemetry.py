import time
from types import SimpleNamespace

import pytest

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base import files, layout
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._operations.telemetry import (
    memory_used,
    read_telemetry,
    temperature,
)
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._releases.watchdog import observe
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._system import services
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._system.supervisor import ServiceStatus


def write(folder, **files):
    folder.mkdir(parents=True)
    for name, text in files.items():
        (folder / name).write_text(text)


def test_the_hottest_real_sensor_counts(tmp_path):
    assert temperature(tmp_path) is None
    zones = {"cpu-thermal": "52968\n", "gpu-thermal": "47625\n", "PMIC-Die": "100000\n", "cv0": "", "cv1": "-256000\n"}
    for number, (kind, reading) in enumerate(zones.items()):
        write(tmp_path / f"sys/class/thermal/thermal_zone{number}", type=kind, temp=reading)
    assert temperature(tmp_path) == 53.0
    write(tmp_path / "usr/bin", **{"nvidia-smi": "#!/bin/sh\necho '[N/A]'; echo 71\n"})
    (tmp_path / "usr/bin/nvidia-smi").chmod(0o755)
    assert temperature(tmp_path) == 71


def test_the_server_is_the_largest_process_with_its_model(tmp_path):
    processes = {1: ("docker", "/r/m.gguf", 30), 2: ("llama-server", "/r/m.gguf", 900), 3: ("other", "/m.gguf", 5000)}
    for pid, (program, model, size) in processes.items():
        write(tmp_path / f"proc/{pid}", cmdline=f"{program}\0--model\0{model}\0", status=f"VmRSS:\t {size} kB\n")
    assert memory_used("/r/m.gguf", tmp_path) == 900 * 1024
    assert memory_used("/r/stopped.gguf", tmp_path) is None


@pytest.mark.parametrize(
    ("state", "watched", "seconds"),
    [("inactive", "this", {"default": 500}), ("active", "this", {"default": 40}), ("active", "earlier", {})],
)
def test_how_long_a_server_has_been_stopped_or_stuck(monkeypatch, tmp_path, state, watched, seconds):
    for name in ("STATE", "RUN"):
        monkeypatch.setattr(layout, name, tmp_path / name)
    instance, now = layout.Instance("default"), time.monotonic()
    for folder in (instance.home, instance.run):
        folder.mkdir(parents=True)
    files.save(instance.run / "watch-0.json", observe(None, watched, None, now - 40))
    unit = ServiceStatus(state, invocation="this", changed=now - 500)
    monkeypatch.setattr(services, "supervisor", SimpleNamespace(status=lambda _service: unit))
    assert read_telemetry(tmp_path, None)["down_seconds"] == pytest.approx(seconds, abs=20)
