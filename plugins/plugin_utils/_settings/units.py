"""Reads a pasted systemd unit, or a Quadlet, which is a `podman run` written as one."""

from __future__ import annotations

import re
from typing import NamedTuple

from . import shell, values
from .expansion import expand
from .script import Script
from .values import BadValueError

# A Quadlet's keys, with the option that each stands for.
_OPTIONS = {
    "PublishPort": "--publish",
    "Volume": "--volume",
    "Mount": "--mount",
    "AddDevice": "--device",
    "WorkingDir": "--workdir",
    "Entrypoint": "--entrypoint",
}


class _Line(NamedTuple):
    section: str
    key: str
    value: str


def is_unit(text: str) -> bool:
    return bool(re.search(r"(?m)^[ \t]*(ExecStart\s*=|\[Container\])", text))


def has_sections_of_a_unit(text: str) -> bool:
    return is_unit(text) or bool(re.search(r"(?m)^[ \t]*\[(Unit|Service|Install)\]", text))


def read(text: str) -> tuple[Script, str]:
    """What the unit runs, and its home folder."""
    lines = _lines(text)
    if any(line.key == "EnvironmentFile" for line in lines):
        raise BadValueError("holds an EnvironmentFile, which is not read. Give its variables in llama_env.")
    service = [line for line in lines if line.section != "Container"]
    container = [line for line in lines if line.section == "Container"]
    last = {line.key: line.value for line in service}
    script = Script(_environment(service), last.get("WorkingDirectory", "/").lstrip("-"))
    if container:
        script.folder = "."  # its relative paths start beside the file
        script.take(_podman_run(container, script))
    else:
        script.read(last.get("ExecStart", "").lstrip("-@+!:"), "unit")
    return script, f"~{last.get('User', '')}"


def _lines(text: str) -> list[_Line]:
    text = re.sub(r"(?m)^[ \t]*[#;].*\n", "", text)
    text = re.sub(r"\\[ \t\r]*\n", " ", text).replace("%h", "~").replace("%%", "%")
    lines, section = [], ""
    for heading, key, value in re.findall(r"(?m)^[ \t]*(?:\[([\w-]+)\]|(\w+)[ \t]*=[ \t]*(.*(?:\n[ \t]*-.*)*))", text):
        if heading:
            section = heading
        else:
            lines.append(_Line(section, key, value.strip()))
    return lines


def _environment(lines: list[_Line]) -> dict[str, str]:
    environment: dict[str, str] = {}
    for line in lines:
        if line.key == "Environment":
            environment.update(values.environment(line.value))
    return environment


def _podman_run(lines: list[_Line], script: Script) -> list[str]:
    def words(value: str) -> list[str]:
        return [word for each in shell.statements(value, "unit", script.variables) for word in each.words]

    def expanded(value: str) -> str:
        return expand(value, script.variables, "unit")

    last = {line.key: line.value for line in lines}
    if "Image" not in last or last["Image"].endswith((".image", ".build")):
        raise BadValueError("holds a Quadlet that names no image of a registry. Write one in its Image=.")
    options = [f"--env={name}={expanded(value)}" for name, value in _environment(lines).items()]
    for _section, key, value in lines:
        if key in _OPTIONS:
            options.append(f"{_OPTIONS[key]}={expanded(value).removeprefix('-')}")
        elif key == "PodmanArgs":
            options += words(value)
        elif key not in ("Image", "Exec", "Environment"):
            script.dropped.append(f"{key}=")
    return ["podman", "run", *options, expanded(last["Image"]), *words(last.get("Exec", ""))]
