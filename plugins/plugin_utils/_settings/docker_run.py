"""Reads the options of a pasted `docker run`."""

from __future__ import annotations

import posixpath
import re
from dataclasses import dataclass, field

from . import container_gpus, values
from .unknown import known
from .values import BadValueError

_SWITCHES = re.compile(
    r"-[ditPq]+|--(rm|detach|interactive|tty|init|privileged|read-only|no-healthcheck|publish-all|quiet|replace"
    r"|oom-kill-disable|sig-proxy|rmi|no-hosts|env-host|http-proxy|read-only-tmpfs|tls-verify|disable-content-trust)"
)


@dataclass
class Container:
    image: str = ""
    arguments: list[str] = field(default_factory=list)  # what follows the image
    environment: dict[str, str] = field(default_factory=dict)
    published: dict[str, tuple[str, str]] = field(default_factory=dict)  # its port -> the host's address and port
    mounts: dict[str, str] = field(default_factory=dict)  # its path -> the host's, or the name of a volume
    entrypoint: list[str] = field(default_factory=list)
    gpus: list[str] = field(default_factory=list)  # those that its options name
    dropped: list[str] = field(default_factory=list)
    folder: str = "/"

    def _inner(self, path: str) -> str:
        return posixpath.normpath(known(posixpath.join(self.folder, path)))

    def mount_of(self, path: str) -> str | None:
        inner = self._inner(path)
        return max((x for x in self.mounts if f"{inner}/".startswith(f"{x.rstrip('/')}/")), key=len, default=None)

    def host_path(self, path: str) -> str:
        target = self.mount_of(path)
        source = "" if target is None else known(f"{self.mounts[target]}/")
        if target is None or not source.startswith(("/", "~", ".")) or not self.mounts[target]:
            where = "no -v mounts" if target is None else f"is in the Docker volume {self.mounts[target]}"
            raise BadValueError(f"names {path}, which {where}. Mount the node's folder that holds it, with -v.")
        return source.rstrip("/") + self._inner(path)[len(target.rstrip("/")) :]


def options_of(words: list[str]) -> list[str] | None:
    """What follows `docker run`, if that is what these words are."""
    if words and posixpath.basename(words[0]) in ("docker", "podman", "nerdctl"):
        for position, word in enumerate(words[1:3], 2):
            if word in ("run", "create"):
                return words[position:]
    return None


def read(words: list[str], variables: dict[str, str]) -> Container:
    """`words` follow `docker run`."""
    container, rest = Container(), iter(words)
    for word in rest:
        if not word.startswith("-"):
            container.image, container.arguments = known(word), list(rest)
            return container
        attached = re.fullmatch(r"(--[\w-]+)=(.*)|(-[epvuw])=?(.+)", word, re.DOTALL)
        option, value = (attached[1] or attached[3], attached[2] or attached[4] or "") if attached else (word, None)
        if _SWITCHES.fullmatch(known(option)):
            container.dropped.append(option)
        else:
            _apply(container, option, next(rest, "") if value is None else value, variables)
    raise BadValueError("holds a docker run without an image.")


def _apply(container: Container, option: str, value: str, variables: dict[str, str]) -> None:
    if option in ("-e", "--env"):
        name, assigned, text = value.partition("=")
        if assigned or name in variables:  # Docker too leaves out one that is not set
            container.environment[name] = text if assigned else variables[name]
    elif option in ("-p", "--publish"):
        ports = re.fullmatch(r"(?:(?:(.+):)?(\d+):)?(\d+)(?:/tcp)?", known(value))
        if not ports:
            raise BadValueError(f"publishes the port {value}. Write it as -p 8080:8080.")
        container.published[ports[3]] = (ports[1] or "0.0.0.0", ports[2] or ports[3])
    elif option in ("-v", "--volume"):
        source, target, *_mode = [*value.split(":"), value]
        container.mounts[posixpath.normpath(target)] = source
    elif option == "--mount":
        parts = dict(part.partition("=")[::2] for part in value.split(","))
        target = parts.get("target") or parts.get("dst") or parts.get("destination") or "/nonexistent"
        container.mounts[posixpath.normpath(target)] = parts.get("source") or parts.get("src") or ""
    elif option in ("-w", "--workdir"):
        container.folder = value
    elif option == "--entrypoint":
        listed = values.structured(value)  # Podman takes a list too
        container.entrypoint = [str(each) for each in listed] if isinstance(listed, list) else [value]
    elif option == "--gpus":
        container.gpus += container_gpus.of_request(value)
    elif option == "--device" and (cards := container_gpus.of_device(value)):
        container.gpus += cards
    elif option == "--env-file":
        raise BadValueError("holds --env-file, which is not read. Give its variables with -e, or in llama_env.")
    else:
        container.dropped.append(option)
