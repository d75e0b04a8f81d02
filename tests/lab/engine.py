"""Real builds of llama.cpp: the current one, compiled by the collection's own role, and an older one."""

import os
import platform
import re
import shutil
import tempfile
from pathlib import Path

from lab import hosts, inventory, services, source
from lab.common import CACHE, PACKAGE, SOURCE_URL, ansible_playbook, cached, fingerprint, podman, say, sh
from lab.tools import from_conda

FOLDER = "llama-engine"
OLD_ENGINE = CACHE / "old-engine"
VULKAN_HEADERS = CACHE / "vulkan-headers"
OLD_PACKAGE = "llama.cpp=9222=cpu*"
PROGRAMS = ("llama-server", "llama-quantize", "ggml-rpc-server")  # what the build role makes
CROSS_TOOLS = ("g++", "g++-aarch64-linux-gnu", "cmake", "ninja-build", "git")
# Without optimisation, which would take longer than all that the tests ask of it.
PLAIN_BUILD = """
git clone --quiet --depth=1 {url} /src
{prepare}
cmake -S /src -B /build -G Ninja -DCMAKE_BUILD_TYPE=None -DBUILD_SHARED_LIBS=OFF -DCMAKE_EXE_LINKER_FLAGS=-s \\
    -DLLAMA_OPENSSL=OFF -DLLAMA_USE_PREBUILT_UI=OFF {options}
cmake --build /build --target llama-server --parallel $(nproc)
"""
FOR_ARM64 = (
    "-DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 -DGGML_CPU_ARM_ARCH=armv8.2-a+dotprod+fp16 "
    "-DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++"
)
CROSS_BUILD = PLAIN_BUILD.format(url=SOURCE_URL, prepare="", options=FOR_ARM64)
PAGE_BUILD = PLAIN_BUILD.format(url=SOURCE_URL, prepare="cp -r /page /src/ui/apps/chat/dist", options="")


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
    return _plain_archive("arm64", CROSS_BUILD)


def page_archive():
    """The current llama-server with its chat page, which the lab's usual engine lacks."""
    return _plain_archive("page", PAGE_BUILD, lambda: [f"{cached(f'engine/chat-{source.SDIST}', _build_page)}:/page"])


def vulkan_headers():
    """Newer than the hosts' own, as a user would get them with the Vulkan SDK."""
    return from_conda(["libvulkan-headers=1.4"], VULKAN_HEADERS)


def _entry():
    # The build is native, so it suits only processors with the same features.
    features = re.findall(r"^(?:flags|Features)\s*:(.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)[:1]
    return cached(f"engine/{fingerprint(source.SDIST_SHA256, platform.machine(), features, PROGRAMS)}", _make)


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
        podman("cp", f"{hosts.container(builder.name)}:{built}", destination)
    finally:
        hosts.remove(builder.name)
    (destination / "manifest.json").unlink(missing_ok=True)


def _plain_archive(name, script, mounts=list):
    def make(folder):
        say(f"compiling llama.cpp for {name}, once")
        builder = hosts.Host(f"lab-{name}-builder", memory="6g", packages=CROSS_TOOLS, mounts=mounts())
        services.start()
        try:
            hosts.create(builder)
            hosts.run(builder.name, f"set -e{script}tar -czf /{name}.tar.gz -C /build bin/llama-server")
            podman("cp", f"{hosts.container(builder.name)}:/{name}.tar.gz", folder)
        finally:
            hosts.remove(builder.name)

    return cached(f"engine/{name}-{fingerprint(source.SDIST_SHA256, script)}", make) / f"{name}.tar.gz"


def _build_page(folder):
    environment = {**os.environ, "PATH": f"{from_conda(['nodejs=24'], CACHE / 'nodejs') / 'bin'}:{os.environ['PATH']}"}
    with tempfile.TemporaryDirectory() as tree:
        sh("git", "clone", "--quiet", source.repository(), tree)
        for command in (["ci", "--no-audit", "--no-fund"], ["run", "build"]):
            sh("npm", *command, cwd=f"{tree}/ui/apps/chat", env=environment)
        shutil.copytree(f"{tree}/ui/apps/chat/dist", folder, dirs_exist_ok=True)
