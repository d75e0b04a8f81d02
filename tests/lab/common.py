"""What every part of the lab shares: places, addresses, commands and the cache."""

import contextlib
import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

PACKAGE = Path(__file__).resolve().parent
PROJECT = PACKAGE.parents[1]
CACHE = Path(os.environ.get("LLAMAFLEET_LAB_CACHE") or "/var/cache/llamafleet-lab").absolute()

# A lane is a whole lab, with a network, services and hosts of its own. Lanes share only the cache.
LANES = ("", "1", "2", "3")
LANE = os.environ.get("LLAMAFLEET_LAB_LANE", "")
if LANE not in LANES:
    sys.exit(f"lab: LLAMAFLEET_LAB_LANE must be empty, or one of {', '.join(LANES[1:])}.")
FILES = CACHE / f"files{LANE}"  # served at /files/

PREFIX = f"10.213.{77 + LANES.index(LANE)}"
SUBNET = f"{PREFIX}.0/24"
ADDRESS = f"{PREFIX}.1"  # this machine, on the lab's bridge
NAME = "lab.example"  # the same address, as hosts know it
CDN_NAME = "cdn.example"
PORTS = {"hub": 8100, "cdn": 8101, "control": 8102, "git": 8103, "apt": 3142, "registry": 5000}

# By address, because the controller reads these too and cannot resolve NAME.
HUB_URL = f"http://{ADDRESS}:{PORTS['hub']}"
FILES_URL = f"{HUB_URL}/files"
SOURCE_URL = f"http://{NAME}:{PORTS['git']}/llama.cpp.git"
REGISTRY = f"{NAME}:{PORTS['registry']}"


class LabError(Exception):
    """A failure whose message tells the developer what to do."""


def say(message):
    print(f"lab: {message}", file=sys.stderr, flush=True)


def sh(*command, **options):
    """Run a command and return its output, or fail with the end of what it printed."""
    words = [str(word) for word in command]
    try:
        result = subprocess.run(words, capture_output=True, text=True, check=False, **options)
    except FileNotFoundError:
        raise LabError(f"{words[0]} is not installed. `make setup` installs what the lab needs.") from None
    if result.returncode:
        raise LabError(f"`{' '.join(words)}` failed:\n{result.stdout[-2000:]}{result.stderr[-2000:]}")
    return result.stdout.strip()


def podman(*arguments, **options):
    # crun, the default runtime, refuses machines with hybrid cgroups.
    return sh("podman", "--runtime", "runc", *arguments, **options)


def ansible_playbook(*arguments):
    """Run a playbook of this checkout, with its output on show."""
    command = [Path(sys.executable).with_name("ansible-playbook"), *arguments]
    environment = {**os.environ, "ANSIBLE_CONFIG": str(PROJECT / "ansible.cfg")}
    if subprocess.run(command, cwd=PROJECT, env=environment, stdin=subprocess.DEVNULL, check=False).returncode:
        raise LabError(f"{arguments[0]} failed; its output is above.")


def wait_until(ready, what, timeout=90):
    deadline = time.monotonic() + timeout
    while not ready():
        if time.monotonic() > deadline:
            raise LabError(f"Waited {timeout} s in vain for {what}.")
        time.sleep(0.2)


def sha256(path):
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def fingerprint(*inputs):
    """A short name for whatever is made from these values and from the contents of these paths."""
    parts = [sha256(item) if isinstance(item, Path) else item for item in inputs]
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


@contextlib.contextmanager
def locked(path):
    """Keeps other processes and lanes out while the block works on this path."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.with_name(f".{path.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def cached(name, make):
    """The cache folder `name`, filled by `make(folder)` the first time. It appears whole or not at all."""
    folder = CACHE / name
    with locked(folder):
        if not folder.exists():
            say(f"making {folder}")
            draft = folder.with_name(f".{folder.name}.draft")
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir()
            make(draft)
            draft.rename(folder)
    return folder
