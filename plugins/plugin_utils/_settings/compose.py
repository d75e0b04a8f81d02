"""Reads a pasted Compose file. Its llama.cpp service is a `docker run`, written as YAML."""

from __future__ import annotations

import json
import re
import textwrap
from typing import Any

import yaml

from . import values
from .expansion import expand
from .script import Script
from .values import BadValueError

_READ = (
    "image",
    "command",
    "entrypoint",
    "environment",
    "ports",
    "volumes",
    "working_dir",
    "devices",
    "gpus",
    "deploy",
)
_NOT_READ = {"env_file": "Give its variables under environment, or in llama_env.", "extends": "Paste all of it."}
_LLAMA_CPP = re.compile(r"llama[-_.]?cpp|llama-server|LLAMA_ARG_|\.gguf", re.IGNORECASE)


class _Loader(yaml.SafeLoader):
    """As in Compose, `22:22` is no number and `on` is no boolean."""


_Loader.yaml_implicit_resolvers = {
    first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":merge", ":null"))]
    for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
}


def is_compose(value: Any) -> bool:
    """A whole file, a service with its name, or only a service's keys."""
    if isinstance(value, dict):
        return "services" in value or "image" in value or any(map(_is_service, value.values()))
    starts_with_a_key = re.match(r"(?:[ \t\r]*(?:#.*|---\r?)?\n)*[ \t]*[\w.-]+:\s", value)
    return bool(starts_with_a_key and re.search(r"(?m)^[ \t]*(services|image):\s", value))


def _is_service(value: Any) -> bool:
    """The value of a flag may be a mapping too."""
    return isinstance(value, dict) and "image" in value and ("command" in value or "environment" in value)


def read(value: Any) -> Script:
    document = _mapping(value if isinstance(value, dict) else _loaded(value), "the file")
    if "apiVersion" in document:
        raise BadValueError("holds a Kubernetes manifest, which is not read. Paste only the server's flags.")
    services = {"": document} if "image" in document else _mapping(document.get("services", document), "services")
    name = _the_server(services)
    service, script = _mapping(services[name], "the service"), Script()
    for key, advice in _NOT_READ.items():
        if key in service:
            raise BadValueError(f"holds a Compose service with {key}, which is not read. {advice}")
    if not service.get("image"):
        raise BadValueError("holds a Compose service without an image. Build it, and name it under image.")
    words = [*_options(service, script), _text(service["image"], script), *_command(service.get("command"), script)]
    script.take(["docker", "run", *words])
    script.dropped += [f"the service {other}" for other in services if other != name]
    script.dropped += [f"{key}:" for key in service if key not in _READ]
    return script


def _loaded(text: str) -> Any:
    try:
        return yaml.load(textwrap.dedent(text.replace("\r\n", "\n")), _Loader)
    except (yaml.YAMLError, ValueError, LookupError, AttributeError, RecursionError) as error:
        # Its own message quotes the line, which may hold a key.
        mark = getattr(error, "problem_mark", None)
        where = f" at line {mark.line + 1}" if mark else ""
        raise BadValueError(f"looks like a Compose file, but is not valid YAML{where}.") from None


def _the_server(services: dict[Any, Any]) -> Any:
    """The image tells best. A chat page's service may name the server in its variables."""
    if len(services) == 1:
        return next(iter(services))
    for keys in (("image",), ("entrypoint", "command"), ("environment",)):
        found = [name for name, service in services.items() if _mentions_llama_cpp(service, keys)]
        if len(found) == 1:
            return found[0]
        if found:
            raise BadValueError(
                f"holds several Compose services of llama.cpp: {', '.join(map(str, found))}. "
                "Paste each into the llama_args of its own entry in llama_instances."
            )
    raise BadValueError("holds a Compose file in which no service is plainly llama.cpp's. Keep only that one.")


def _mentions_llama_cpp(service: Any, keys: tuple[str, ...]) -> bool:
    written = [_mapping(service, "a service").get(key) for key in keys]
    texts = [each for value in written for each in (value if isinstance(value, (list, dict)) else [value])]
    return any(isinstance(each, str) and _LLAMA_CPP.search(each) for each in texts)


def _options(service: dict[Any, Any], script: Script) -> list[str]:
    options = [f"--env={each}" for each in _environment(service.get("environment"), script)]
    for port in _listed(service.get("ports")):
        options.append(f"--publish={_joined(port, ('host_ip', 'published', 'target'), script)}")
    for volume in _listed(service.get("volumes")):
        options.append(f"--volume={_joined(volume, ('source', 'target'), script)}")
    for device in _listed(service.get("devices")):
        options.append(f"--device={_joined(device, ('source',), script)}")
    reservations = service
    for key in ("deploy", "resources", "reservations"):
        reservations = _mapping(reservations.get(key) or {}, key)
    for request in [*_listed(service.get("gpus")), *_listed(reservations.get("devices"))]:
        options += _gpu_options(request, script)
    if service.get("working_dir"):
        options.append(f"--workdir={_text(service['working_dir'], script)}")
    if service.get("entrypoint"):
        options.append(f"--entrypoint={json.dumps(_command(service['entrypoint'], script))}")
    return options


def _environment(written: Any, script: Script) -> list[str]:
    if not isinstance(written, dict):
        return [_text(each, script) for each in _listed(written)]
    return [f"{name}={_text(value, script)}" for name, value in written.items() if value is not None]


def _gpu_options(request: Any, script: Script) -> list[str]:
    if not isinstance(request, dict):
        return [f"--gpus={_text(request, script)}"]
    names = [_text(each, script) for each in _listed(request.get("device_ids"))]
    if request.get("driver") == "cdi":
        return [f"--device={name}" for name in names]
    return [f"--gpus=device={','.join(names)}" if names else f"--gpus={_text(request.get('count', 'all'), script)}"]


def _command(written: Any, script: Script) -> list[str]:
    """Compose splits a text into words, and runs no shell."""
    if isinstance(written, str):
        return values.shell_words(re.sub(r"(?<!\S)\\\s", " ", _text(written, script)))  # YAML may have folded a \
    return [_text(each, script) for each in _listed(written)]


def _joined(entry: Any, keys: tuple[str, ...], script: Script) -> str:
    """The short form of an entry that may be written as a mapping."""
    parts = [entry[key] for key in keys if entry.get(key)] if isinstance(entry, dict) else [entry]
    return ":".join(_text(part, script) for part in parts)


def _text(value: Any, script: Script) -> str:
    if isinstance(value, bool):  # Ansible has read the file
        return str(value).lower()
    if not isinstance(value, (str, int, float)) or "\0" in str(value):
        raise BadValueError("holds a Compose service with a list, a mapping or nothing where a plain value belongs.")
    return expand(str(value), script.variables, "compose")


def _listed(value: Any) -> list[Any]:
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def _mapping(value: Any, subject: str) -> dict[Any, Any]:
    if not isinstance(value, dict):
        raise BadValueError(f"looks like a Compose file, but {subject} is not a mapping.")
    return value
