from ansible_collections.llamafleet.llamacpp.plugins.module_utils._system import nvidia


def test_a_headless_host_gets_every_device_once(tmp_path, monkeypatch):
    def modprobe(argv, _timeout):
        """With -u it makes only uvm's device, and without it only the one of that minor number."""
        calls.append(argv)
        minor = argv[-1].removeprefix("-c=")
        (tmp_path / "dev" / ("nvidia-uvm" if "-u" in argv else f"nvidia{'ctl' if minor == '255' else minor}")).touch()
        for address in ("0000:01:00.0", "0000:02:00.0"):
            (tmp_path / "proc/driver/nvidia/gpus" / address).mkdir(parents=True, exist_ok=True)

    calls = []
    (tmp_path / "dev").mkdir()
    monkeypatch.setattr(nvidia, "attempt", modprobe)
    nvidia.make_devices(tmp_path)
    nvidia.make_devices(tmp_path)
    assert sorted(path.name for path in tmp_path.glob("dev/*")) == ["nvidia-uvm", "nvidia0", "nvidia1", "nvidiactl"]
    assert len(calls) == 4
