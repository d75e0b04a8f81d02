"""How an engine is started. No shell is involved, so every argument stays the text that it is."""

from __future__ import annotations

import os
import re
import subprocess
from pathlib import Path
from typing import Iterable, NamedTuple, NoReturn

from .._contracts.recipe import EngineDetails
from . import docker
from .process import PATH, account_ids, attempt, drop_privileges

_STEERS_CLIENT = re.compile(r"PATH|HOME|LD_.*|DOCKER_.*")


class Command(NamedTuple):
    argv: list[str]
    environment: dict[str, str]
    unprivileged: bool  # Docker's client needs root, and drops it inside the container

    def attempt(self) -> subprocess.CompletedProcess[str]:
        return attempt(self.argv, 180, self.environment, self.unprivileged)

    def start(self) -> subprocess.Popen[bytes]:
        quiet, before = subprocess.DEVNULL, drop_privileges if self.unprivileged else None
        return subprocess.Popen(
            self.argv, stdin=quiet, stdout=quiet, stderr=quiet, env=self.environment, cwd="/", preexec_fn=before
        )

    def replace_this_process(self) -> NoReturn:
        if self.unprivileged:
            drop_privileges()
        os.execve(self.argv[0], self.argv, self.environment)


def command(
    engine: Path,
    manifest: EngineDetails,
    arguments: list[str],
    environment: dict[str, str],
    docker_flags: Iterable[str] = (),
    mounts: Iterable[str] = (),
) -> Command:
    if "image" in manifest:
        return _in_container(manifest, arguments, environment, docker_flags, mounts)
    executable = engine / manifest["executable"]
    libraries = [str(engine / each) for each in manifest["libraries"]]
    if environment.get("LD_LIBRARY_PATH"):
        libraries.append(environment["LD_LIBRARY_PATH"])
    search_path = {"LD_LIBRARY_PATH": ":".join(libraries)} if libraries else {}
    home = os.environ.get("CACHE_DIRECTORY", "/nonexistent")  # GPU drivers keep compiled kernels there
    basics = {"PATH": PATH, "HOME": home, "XDG_CACHE_HOME": home}
    basics["XDG_CONFIG_HOME"] = "/nonexistent"  # a config.ini could add any flag
    return Command([str(executable), *arguments], {**basics, **environment, **search_path}, True)


def _in_container(
    manifest: EngineDetails,
    arguments: list[str],
    environment: dict[str, str],
    docker_flags: Iterable[str],
    mounts: Iterable[str],
) -> Command:
    user, group, groups = account_ids()
    # Values stay off the command line, by way of the client's environment, unless they would affect the client.
    handed_on = {name: value for name, value in environment.items() if not _STEERS_CLIENT.fullmatch(name)}
    argv = [
        docker.executable(),
        "--config=/nonexistent",
        "run",
        "--rm",
        "--init",
        "--pull=never",
        "--network=host",  # JetPack 6's kernel cannot run the bridge of Docker 28
        "--no-healthcheck",  # upstream's is fixed to port 8080
        "--log-driver=none",  # the output reaches the journal through this client
        "--cap-drop=ALL",
        "--security-opt=no-new-privileges",
        f"--user={user}:{group}",
        "--env=HOME=/tmp",
        *(f"--group-add={each}" for each in groups if each != group),
        *(f"--env={name}" if name in handed_on else f"--env={name}={value}" for name, value in environment.items()),
        *(f"{mount(path)},readonly" for path in sorted(set(mounts))),
        *docker_flags,
        *([f"--entrypoint={manifest['entrypoint']}"] if manifest["entrypoint"] else []),
        manifest["image"],
        *manifest["command"],
        *arguments,
    ]
    return Command(argv, {"PATH": PATH, **handed_on}, False)


def mount(path: str) -> str:
    quoted = path.replace('"', '""')  # the option is a CSV record
    return f'--mount=type=bind,"source={quoted}","target={quoted}"'
