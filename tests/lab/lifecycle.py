"""The lab as a whole: up, down and clean."""

import os
import shutil
import sys

from lab import cuda, engine, hosts, images, inventory, registry, safetensors, services
from lab.common import CACHE, FILES, FILES_URL, LANES, PACKAGE, sh, sha256

MADE_WHEN_MOUNTED = {
    engine.OLD_ENGINE: engine.old_engine_dir,
    engine.VULKAN_HEADERS: engine.vulkan_headers,
    safetensors.WHEELS: safetensors.wheels,
    cuda.TOOLKIT: cuda.cuda_toolkit,
    cuda.JETPACK_6_TOOLKIT: cuda.jetpack_6_toolkit,
}


def up(*wanted):
    """Start the services, write the inventory source and boot these hosts afresh."""
    services.start()
    archive = engine.engine_archive()
    services.share(archive)
    if any(host.vm for host in wanted):
        services.share(engine.arm64_archive())
        (FILES / "arm64.sha256").write_text(sha256(engine.arm64_archive()))
    inventory.write(
        lab_archive_url=f"{FILES_URL}/{archive.name}",
        lab_archive_sha256=sha256(archive),
        lab_engine_dir=str(engine.engine_dir()),
        lab_old_engine=str(engine.OLD_ENGINE),
    )
    if any(host.docker for host in wanted):
        registry.publish(engine.engine_dir())
    for folder, make in MADE_WHEN_MOUNTED.items():
        if any(mount.startswith(str(folder)) for host in wanted for mount in host.mounts):
            make()
    hosts.create(*wanted)


def prepare():
    """Fill the cache and write the inventory source, but leave nothing new running."""
    try:
        up()
    finally:
        _stop_if_idle()


def down(*names):
    """Remove these hosts, or all of them. The services and the network go with the last one."""
    hosts.remove(*(names or hosts.addresses()))
    _stop_if_idle()


def clean():
    """Leave nothing on this machine but the cache."""
    for lane in LANES:
        sh(sys.executable, "-m", "lab", "down", cwd=PACKAGE.parent, env={**os.environ, "LLAMAFLEET_LAB_LANE": lane})
    images.remove_all()
    shutil.rmtree(CACHE / "demo", ignore_errors=True)


def _stop_if_idle():
    if not hosts.addresses():
        services.stop()
