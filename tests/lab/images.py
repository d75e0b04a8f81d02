"""The container images that hosts boot from."""

import shlex

from lab import network
from lab.common import CACHE, NAME, PACKAGE, PORTS, cached, fingerprint, locked, podman, say, sh
from lab.mirror import debian_mirror

SUITE = "bookworm"
REPOSITORY = "localhost/llamafleet-lab"
# No compiler, git, libgomp1 or Docker: installing those is the collection's work.
BARE = (
    "systemd,systemd-sysv,dbus,libpam-systemd,openssh-server,sudo,"
    "python3,python3-apt,ca-certificates,iproute2,procps,curl"
)


def names():
    listed = podman("images", "--format", "{{.Repository}}:{{.Tag}}").split()
    return [name for name in listed if name.startswith(f"{REPOSITORY}:")]


def bootstrap(label, key, *options, suite=SUITE):
    """An image of a fresh Debian system, made by mmdebstrap with these options."""

    def make(folder):
        keyring = "--keyring=/usr/share/keyrings/debian-archive-keyring.gpg"
        # Or the packages' scripts would put the image's bytecode where this machine keeps its own.
        command = ["env", "--unset=PYTHONPYCACHEPREFIX", "mmdebstrap", keyring, *options]
        sh(*command, suite, folder / "root.tar", f"deb {debian_mirror()} {suite} main")

    image = f"{REPOSITORY}:{label}-{key}"
    with locked(CACHE / f"images/import-{key}"):
        if image not in names():
            podman("import", cached(f"images/{label}-{key}", make) / "root.tar", image)
    return image


def bare(suite=SUITE):
    init, customize = PACKAGE / "image/lab-init", PACKAGE / "image/customize"
    source = f"deb http://{NAME}:{PORTS['apt']}/debian {suite} main"
    return bootstrap(
        "host",
        fingerprint(BARE, source, init, customize, PACKAGE / "images.py"),
        "--variant=minbase",
        f"--include={BARE}",
        f'--customize-hook=install {shlex.quote(str(init))} "$1/usr/local/sbin/"',
        f'--customize-hook=chroot "$1" sh -s "{source}" < {shlex.quote(str(customize))}',
        suite=suite,
    )


def with_packages(packages, suite=SUITE):
    """The bare image with these packages on top. The services must be running."""
    base = bare(suite)
    if not packages:
        return base
    key = fingerprint(base, sorted(packages))
    image = f"{REPOSITORY}:host-{key}"
    with locked(CACHE / f"images/import-{key}"):
        if image not in names():
            _install(packages, base, image)
    return image


def _install(packages, base, image):
    say(f"making an image with {', '.join(packages)}")
    install = 'DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends "$@"'
    script = f"apt-get update && {install} && apt-get clean"
    builder = f"{network.NETWORK}-builder"
    options = ["--detach", "--replace", f"--name={builder}", *network.container_options(network.BUILDER)]
    try:
        with network.forwarding_kept():
            podman("run", *options, base, "sleep", "infinity")
        podman("exec", builder, "sh", "-c", script, "sh", *packages)
        podman("stop", "--time=0", builder)
        podman("commit", builder, image)
    finally:
        podman("rm", "--force", "--ignore", builder)


def remove_all():
    if images := names():
        podman("rmi", "--ignore", *images)
