"""The lab's network: a bridge with no route out, on which this machine has the first address."""

import contextlib
import ipaddress
import json
from pathlib import Path

from lab.common import ADDRESS, CACHE, CDN_NAME, LANE, NAME, SUBNET, LabError, locked, podman, sh

NETWORK = f"llamafleet-lab{LANE}"
# Podman removes a bridge along with its last container, so an idle one holds it for the services.
ANCHOR = f"{NETWORK}-anchor"
_, ANCHOR_ADDRESS, BUILDER, *HOST_ADDRESSES = map(str, ipaddress.ip_network(SUBNET).hosts())


def container_options(address):
    return [
        f"--network={NETWORK}",
        f"--ip={address}",
        # A steady MAC address keeps neighbours' ARP entries true across a restart.
        f"--mac-address=02:00:{ipaddress.ip_address(address).packed.hex(':')}",
        f"--add-host={NAME}:{ADDRESS}",
        f"--add-host={CDN_NAME}:{ADDRESS}",
        "--http-proxy=false",
        # Podman's defaults can exceed what the machine allows.
        "--ulimit=nofile=8192:8192",
        "--ulimit=nproc=4096:4096",
    ]


@contextlib.contextmanager
def forwarding_kept():
    """Podman makes the machine a router whenever a container joins a network. The lab has no need of that."""
    setting = Path("/proc/sys/net/ipv4/ip_forward")
    with locked(CACHE / "network"):  # or one lane would take another's change for the machine's own setting
        before = setting.read_text()
        try:
            yield
        finally:
            if setting.read_text() != before:
                setting.write_text(before)


def _exists():
    return NETWORK in podman("network", "ls", "--format", "{{.Name}}").split()


def create(image):
    with locked(CACHE / "network"):
        if not _exists():
            # Not --disable-dns: without DNS, podman gives the bridge of an internal network no address.
            podman("network", "create", "--internal", f"--subnet={SUBNET}", NETWORK)
    if ANCHOR not in podman("ps", "--format", "{{.Names}}").split():
        options = ["--detach", "--replace", f"--name={ANCHOR}", "--stop-signal=KILL"]
        with forwarding_kept():
            podman("run", *options, *container_options(ANCHOR_ADDRESS), image, "sleep", "infinity")
    require_bridge(ANCHOR_ADDRESS)


def remove():
    with locked(CACHE / "network"):
        podman("rm", "--force", "--ignore", ANCHOR)
        if _exists():
            podman("network", "rm", NETWORK)


def require_bridge(address):
    """Refuse to go on if traffic for this address would leave the machine."""
    (route,) = json.loads(sh("ip", "-json", "route", "get", address))
    if "gateway" in route or route.get("prefsrc") != ADDRESS:
        raise LabError(
            f"The route to {address} is {route['dev']}, not the lab's bridge. "
            f"Run `make clean`, and see that no VPN or other network claims {SUBNET}."
        )
