"""Real builds of llama.cpp: the current one, compiled by the collection's own role, and an older one."""

import platform
import re
from pathlib import Path

from lab import hosts, inventory, services, source
from lab.common import CACHE, PACKAGE, SOURCE_URL, ansible_playbook, cached, fingerprint, podman, say, sh
from lab.tools import from_conda

FOLDER = "llama-engine"
OLD_ENGINE = CACHE / "old-engine"
VULKAN_HEADERS = CACHE / "vulkan-headers"
OLD_PACKAGE = "llama.cpp=9222=cpu*"
CROSS_TOOLS = ("g++", "g++-aarch64-linux-gnu", "cmake", "ninja-build", "git")
# Without optimisation, which would take longer than all that the tests ask of it.
CROSS_BUILD = f"""
git clone --quiet --depth=1 {SOURCE_URL} /src
cmake -S /src -B /build -G Ninja -DCMAKE_BUILD_TYPE=None -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \\
    -DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ -DBUILD_SHARED_LIBS=OFF \\
    -DCMAKE_EXE_LINKER_FLAGS=-s -DGGML_CPU_ARM_ARCH=armv8.2-a+dotprod+fp16 \\
    -DLLAMA_OPENSSL=OFF -DLLAMA_USE_PREBUILT_UI=OFF
cmake --build /build --target llama-server --parallel $(nproc)
"""


def engine_dir():
    """The folder that holds llama-server and its libraries."""
    return _entry() / FOLDER


def engine_archive():
    """That folder, packed as upstream packs its releases."""
    return _entry() / f"{FOLDER}.tar.gz"


def old_engine_dir():
    """The folder that holds an older llama-server. It needs the whole of OLD_ENGINE around it."""
    return from_conda([OLD_PACKAGE], OLD_ENGINE) / "bin"


def arm64_archive():
    """The current llama-server, cross-compiled for the lab's virtual machine."""
    return cached(f"engine/arm64-{fingerprint(source.SDIST_SHA256, CROSS_BUILD)}", _cross_compile) / "arm64.tar.gz"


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


def _cross_compile(folder):
    say("compiling llama.cpp for arm64, once")
    builder = hosts.Host("lab-cross", memory="6g", packages=CROSS_TOOLS)
    services.start()
    try:
        hosts.create(builder)
        hosts.run(builder.name, f"set -e{CROSS_BUILD}tar -czf /arm64.tar.gz -C /build bin/llama-server")
        podman("cp", f"{builder.name}:/arm64.tar.gz", folder)
    finally:
        hosts.remove(builder.name)
