"""Lab hosts: containers with real systemd, sshd and sudo."""

import json
import re
import shlex
import subprocess
from dataclasses import dataclass

from lab import images, network, vm
from lab.common import ADDRESS, CACHE, REGISTRY, SUBNET, LabError, cached, podman, sh, wait_until

USER = "nvidia"
SSH_CONFIG = CACHE / "ssh_config"
LABEL = "llamafleet-lab.address"
VM_BOOT = "/vm/boot"
# Containers in a host use its network, and Docker keeps away from the firewall.
DOCKER_DAEMON = {"iptables": False, "bridge": "none", "ip-forward": False, "insecure-registries": [REGISTRY, SUBNET]}


@dataclass(frozen=True)
class Host:
    name: str
    memory: str = "2g"
    mounts: tuple = ()  # read-only, each "PATH" or "PATH:PATH_IN_HOST"
    packages: tuple = ()  # installed beforehand
    docker: bool = False  # room and settings for Docker, but not Docker itself
    suite: str = images.SUITE  # the release of Debian
    vm: bool = False  # an emulated arm64 machine inside the container, with a kernel of its own and 1 GiB

    def __post_init__(self):
        if not re.fullmatch(r"lab-[a-z0-9-]+", self.name):
            raise LabError(f"A lab host needs a name like lab-native, not {self.name!r}.")


def addresses():
    """Name -> address, for every host."""
    containers = json.loads(podman("ps", "--all", f"--filter=label={LABEL}", "--format=json"))
    return {container["Names"][0]: container["Labels"][LABEL] for container in containers}


def address(name):
    known = addresses()
    if name not in known:
        raise LabError(f"There is no lab host {name}. The hosts are: {', '.join(known) or 'none'}.")
    network.require_bridge(known[name])
    return known[name]


def create(*hosts):
    """Boot fresh hosts, in place of any with the same names. The services must be running."""
    remove(*(host.name for host in hosts))
    taken = addresses().values()
    free = (candidate for candidate in network.HOST_ADDRESSES if candidate not in taken)
    for host in hosts:
        image = images.with_packages([vm.EMULATOR] if host.vm else host.packages, host.suite)
        with network.forwarding_kept():
            podman("run", *_options(host, next(free)), image, VM_BOOT if host.vm else "/usr/local/sbin/lab-init")
    _write_ssh_config()
    for host in hosts:
        _wait_for_ssh(host.name)
        if not host.vm:
            _configure(host)


def remove(*names):
    for name in addresses().keys() & set(names):
        podman("stop", "--time=0", name)
        podman("rm", "--force", "--volumes", name)
    _write_ssh_config()


def run(name, command, **options):
    """Run a shell command as root, and return its output. A failure raises LabError. Only a VM needs SSH for it."""
    pid, program = podman("inspect", "--format={{.State.Pid}} {{.Path}}", name).split()
    if pid == "0":
        raise LabError(f"The lab host {name} is not running.")
    if program == VM_BOOT:
        return sh("ssh", "-F", SSH_CONFIG, name, shlex.join(["sudo", "sh", "-c", command]), **{"input": "", **options})
    # Not podman exec, whose process would join the host's cgroup and count against its memory.
    namespaces = ["--mount", "--uts", "--ipc", "--net", "--pid", "--root", "--wd"]
    environment = {"PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "HOME": "/root"}
    return sh("nsenter", f"--target={pid}", *namespaces, "sh", "-c", command, env=environment, **options)


def power_cut(name, meanwhile=lambda: None):
    """`meanwhile` is called while the host is off."""
    podman("stop", "--time=0", name)
    meanwhile()
    _restart(name, grace=0)


def reboot(name):
    _restart(name, grace=120)


def _restart(name, grace):
    address(name)
    with network.forwarding_kept():
        podman("restart", f"--time={grace}", name)
    _wait_for_ssh(name)


def _options(host, host_address):
    (CACHE / "ccache").mkdir(parents=True, exist_ok=True)
    volumes = [f"{CACHE}/ccache:/mnt/ccache", f"{_keys()}:/etc/ssh/lab:ro"]
    volumes += [f"{mount}:ro" if ":" in mount else f"{mount}:{mount}:ro" for mount in host.mounts]
    volumes.append("/var/log/journal")  # or podman keeps it in memory, and a restart loses it
    if host.vm:
        volumes.append(f"{vm.machine(_keys())}:/vm:ro")
    if host.docker:
        volumes.append("/var/lib/docker")  # overlayfs cannot stack on the container's own
    return [
        "--detach",
        f"--name={host.name}",
        f"--hostname={host.name}",
        f"--label={LABEL}={host_address}",
        "--systemd=always",
        "--privileged",
        "--cgroupns=private",
        f"--memory={host.memory}",
        f"--memory-swap={host.memory}",
        *network.container_options(host_address),
        *(f"--volume={volume}" for volume in volumes),
    ]


def _configure(host):
    # A sandboxed unit gets a fresh /proc, without the fence that lab-init put up. Carry it in.
    for units in ("llamafleet@", "llamafleet-"):
        _write(host.name, f"/usr/lib/systemd/system/{units}.service.d/lab.conf", "[Service]\nBindPaths=/proc/sys\n")
    if host.docker:
        _write(host.name, "/etc/docker/daemon.json", json.dumps(DOCKER_DAEMON))
        run(host.name, "if systemctl is-enabled docker; then systemctl restart docker; fi")


def _write(name, path, text):
    run(name, f"install -D --mode=644 /dev/stdin {path}", input=text)


def _keys():
    def make(folder):
        for key in ("user_key", "host_key"):
            sh("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "lab", "-f", folder / key)
        (folder / "known_hosts").write_text("lab " + (folder / "host_key.pub").read_text())
        # sshd reads the authorized key as the user, whatever the developer's umask.
        folder.chmod(0o755)
        (folder / "user_key.pub").chmod(0o644)

    return cached("ssh", make)


def _write_ssh_config():
    entries = [f"Host {name} {ip}\n  HostName {ip}\n  ProxyCommand none\n" for name, ip in sorted(addresses().items())]
    shared = f"""Host *
  # A name that is not listed above goes nowhere, and neither does traffic once the bridge is gone.
  ProxyCommand false
  BindAddress {ADDRESS}
  User {USER}
  IdentityFile "{_keys()}/user_key"
  IdentitiesOnly yes
  HostKeyAlias lab
  UserKnownHostsFile "{_keys()}/known_hosts"
  StrictHostKeyChecking yes
  BatchMode yes
  ConnectTimeout 10
  ServerAliveInterval 5
"""
    SSH_CONFIG.write_text("\n".join([*entries, shared]))


def _wait_for_ssh(name):
    address(name)
    command = ["ssh", "-n", "-F", SSH_CONFIG, name, "true"]
    wait_until(lambda: not subprocess.run(command, capture_output=True, check=False).returncode, f"SSH on {name}", 300)
