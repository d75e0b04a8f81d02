"""Debian's real Prometheus, on loopback."""

import contextlib
import json
import socket
import subprocess
import tempfile
import urllib.parse
import urllib.request
from pathlib import Path

import yaml

from lab.common import LabError, cached, sh, wait_until


def program(name):
    """prometheus or promtool, unpacked into the cache: installing them would start a service on this machine."""

    def unpack(folder):
        sh("apt-get", "download", "prometheus", cwd=folder)
        # Later releases of Debian give promtool a package of its own.
        if "promtool" in sh("apt-cache", "depends", "prometheus"):
            sh("apt-get", "download", "promtool", cwd=folder)
        for package in list(folder.glob("*.deb")):
            sh("dpkg-deb", "--extract", package, folder)

    return cached("downloads/prometheus", unpack) / "usr/bin" / name


def check(config):
    return sh(program("promtool"), "check", "config", config)


@contextlib.contextmanager
def running(config, environment=None):
    """Yield the URL of a Prometheus that runs this configuration file, but scrapes every two seconds."""
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{listener.getsockname()[1]}"
    # Beside the original, since its paths are relative to it.
    with tempfile.TemporaryDirectory() as data, tempfile.NamedTemporaryFile("w", dir=Path(config).parent) as hasty:
        yaml.safe_dump({**yaml.safe_load(Path(config).read_text()), "global": {"scrape_interval": "2s"}}, hasty)
        hasty.flush()
        flags = [f"--config.file={hasty.name}", f"--storage.tsdb.path={data}", f"--web.listen-address={address}"]
        process = subprocess.Popen([program("prometheus"), *flags, "--log.level=warn"], env=environment or {})

        def ready():
            if process.poll() is not None:
                raise LabError("Prometheus ended; its output is above.")
            with contextlib.suppress(OSError):
                return _targets(f"http://{address}")

        try:
            wait_until(ready, "Prometheus to list its targets")
            yield f"http://{address}"
        finally:
            process.kill()
            process.wait()


def health(url):
    """Wait until each target has been scraped, and return {(node, instance): "up", or the error}."""
    wait_until(lambda: all(each["health"] != "unknown" for each in _targets(url)), "a scrape of every target")
    return {
        (each["labels"].get("node"), each["labels"]["instance"]): each["lastError"] or each["health"]
        for each in _targets(url)
    }


def query(url, expression):
    return _data(f"{url}/api/v1/query?query={urllib.parse.quote(expression)}")["result"]


def _targets(url):
    return _data(f"{url}/api/v1/targets")["activeTargets"]


def _data(url):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(url, timeout=10) as reply:
        return json.load(reply)["data"]
