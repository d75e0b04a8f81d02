"""Real builds of llama.cpp: the current one, compiled by the collection's own role, and an older one."""

import platform
import re
from pathlib import Path

from lab import hosts, inventory, services, source
from lab.common import CACHE, PACKAGE, ansible_playbook, cached, fingerprint, podman, say, sh
from lab.tools import from_conda

FOLDER = "llama-engine"
OLD_ENGINE = CACHE / "old-engine"
VULKAN_HEADERS = CACHE / "vulkan-headers"
OLD_PACKAGE = "llama.cpp=9222=cpu*"


def engine_dir():
    """The folder that holds llama-server and its libraries."""
    return _entry() / FOLDER


def engine_archive():
    """That folder, packed as upstream packs its releases."""
    return _entry() / f"{FOLDER}.tar.gz"


def old_engine_dir():
    """The folder that holds an older llama-server. It needs the whole of OLD_ENGINE around it."""
    return from_conda([OLD_PACKAGE], OLD_ENGINE) / "bin"


def vulkan_headers():
    """Newer than the hosts' own, as a user would get them with the Vulkan SDK."""
    return from_conda(["libvulkan-headers=1.4"], VULKAN_HEADERS)


def _entry():
    # The build is native, so it suits only processors with the same features.
    features = re.findall(r"^(?:flags|Features)\s*:(.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)[:1]
    return cached(f"engine/{fingerprint(source.SDIST_SHA256, platform.machine(), features)}", _make)


def _make(folder):
    _compile(folder / FOLDER)
    sh("tar", "-czf", f"{FOLDER}.tar.gz", FOLDER, cwd=folder)


def _compile(destination):
    say("compiling llama.cpp with the build role: about a quarter of an hour on two cores, once")
    builder = hosts.Host("lab-builder", memory="6g")
    services.start()
    try:
        hosts.create(builder)
        ansible_playbook(PACKAGE / "engine.yml", "-i", f"{builder.name},", "-i", inventory.write())
        built = hosts.run(builder.name, "dirname /var/lib/llamafleet/engines/*/llama-server")
        podman("cp", f"{builder.name}:{built}", destination)
    finally:
        hosts.remove(builder.name)
    (destination / "manifest.json").unlink(missing_ok=True)
