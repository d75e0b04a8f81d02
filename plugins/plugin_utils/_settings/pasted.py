"""Finds the server's flags in a command as guides print it: a shell's line, a `docker run`, or a systemd unit."""

from __future__ import annotations

import posixpath
import re
import shlex
from dataclasses import dataclass, field
from typing import Any

from . import docker_run, server_flags, shell, values
from .docker_run import Container
from .values import BadValueError

_WRAPPERS = ("$", "%", "sudo", "nohup", "exec", "env", "time", "export", "setsid")
_SERVER = re.compile(r"(llama[-_.]?(cpp-)?)?server(\.exe)?")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL | re.ASCII)


@dataclass
class Command:
    flags: server_flags.Flags = field(default_factory=dict)
    environment: dict[str, str] = field(default_factory=dict)
    program: str = ""  # empty if there were only flags, or a container
    container: Container | None = None
    folder: str = "."  # where relative paths start
    home: str = "~"
    dropped: list[str] = field(default_factory=list)

    @property
    def is_whole(self) -> bool:
        return bool(self.program or self.container)

    def host_path(self, path: str) -> str:
        """A path of the command, as a setting would name it."""
        if self.container:
            path = self.container.host_path(path)
        if not path.startswith(("/", "~")):
            path = posixpath.normpath(posixpath.join(self.folder, path))
        path = re.sub(r"^~(?=/)", self.home, path)
        return path if path.startswith(("/", "~", "./", "../")) else f"./{path}"


def read(value: Any) -> Command:
    """`value` is llama_args, in any of its forms."""
    value = values.structured(value)
    server_flags.require_size(value)
    if isinstance(value, list) and isinstance(value[0], str) and not value[0].startswith("-"):
        value = " ".join(str(x) if " " in value[0] else shlex.quote(str(x)) for x in value)
    if isinstance(value, (dict, list)):
        return Command(server_flags.parse(value))
    text = values.text(value)
    if re.search(r"^[ \t]*ExecStart\s*=", text, re.MULTILINE) and not text.startswith("-"):
        return _read_unit(text)
    command = Command()
    if not text.startswith("-"):
        return _finish(command, _read_script(re.sub(r"(?m)^```\w*\s*$", "", text), "shell", command))
    found = list(shell.statements(text, "flags", {}))
    command.dropped = [each for statement in found for each in statement.dropped]
    command.flags = server_flags.parse_words([word for statement in found for word in statement.words])
    return command


def _read_unit(text: str) -> Command:
    command, start = Command(folder="/"), ""
    lines = re.sub(r"\\[ \t\r]*\n", " ", re.sub(r"(?m)^[ \t]*[#;].*\n", "", text)).replace("%h", "~").replace("%%", "%")
    for key, value in re.findall(r"(?m)^[ \t]*(\w+)[ \t]*=[ \t]*(.*(?:\n[ \t]*-.*)*)", lines):
        if key == "ExecStart":
            start = value.strip().lstrip("-@+!:")
        elif key == "Environment":
            command.environment.update(values.environment(value))
        elif key == "WorkingDirectory":
            command.folder = value.strip().lstrip("-")
        elif key == "User":
            command.home = f"~{value.strip()}"
        elif key == "EnvironmentFile":
            raise BadValueError("holds an EnvironmentFile, which is not read. Give its variables in llama_env.")
    return _finish(command, _read_script(start, "unit", command))


def _read_script(text: str, dialect: shell.Dialect, command: Command) -> list[str]:
    """The words of the one program that the text runs. What comes before it goes into the command."""
    variables = {"HOME": "~", "PWD": ".", "PATH": "", "LD_LIBRARY_PATH": "", **command.environment}
    program: list[str] = []
    for words, dropped in shell.statements(text, dialect, variables):
        command.dropped += dropped
        if program and words:
            if not words[0].startswith("-") and not program[-1].startswith("-"):
                # Not quoted: it may be a key.
                raise BadValueError("holds a second command, or a line that lacks its \\. Keep only the server's.")
            program += words
        elif words[:1] == ["cd"] and len(words) == 2:
            command.folder = words[1] if words[1].startswith("~") else posixpath.join(command.folder, words[1])
        elif words[:1] != ["set"]:
            program += _after_assignments(words, variables, command)
    return program


def _after_assignments(words: list[str], variables: dict[str, str], command: Command) -> list[str]:
    assigned, count = {}, 0
    for word in words:
        if found := _ASSIGNMENT.fullmatch(word):
            assigned[found[1]] = found[2]
        elif posixpath.basename(word) not in _WRAPPERS and words[count - 1 : count + 1] != ["sudo", "-E"]:
            break
        count += 1
    variables.update(assigned)
    if words[count:] or "export" in words:  # a bare assignment is the shell's own
        command.environment.update(assigned)
    return words[count:]


def _finish(command: Command, words: list[str]) -> Command:
    name = posixpath.basename(words[0]) if words else ""
    if name in ("docker", "podman") and "run" in words[1:3]:
        container = command.container = docker_run.read(words[words.index("run") + 1 :], command.environment)
        command.environment, words = container.environment, container.arguments
        command.dropped += [f"Docker's {' '.join(dict.fromkeys(container.dropped))}"] if container.dropped else []
        if words[:1] in (["--server"], ["-s"]):  # how the image `full` is told which program to run
            words = words[1:]
        elif words and not words[0].startswith("-"):
            words = _after_program(words)
    elif words and words[0].startswith("-"):  # there were only variables in front
        command.program = "llama-server"
    else:
        command.program, words = "".join(words[:1]), _after_program(words)
    command.flags = server_flags.parse_words([re.sub("^[\u2013\u2014]", "--", word) for word in words])
    return command


def _after_program(words: list[str]) -> list[str]:
    name = posixpath.basename(words[0]) if words else ""
    if _SERVER.fullmatch(name):
        return words[1:]
    if name == "llama" and words[1:2] in (["serve"], ["server"]):
        return words[2:]
    runs = f"runs {name}, and " if re.fullmatch(r"[a-z][a-z.-]{1,18}3?", name) else ""
    raise BadValueError(f"{runs}must start with a flag such as --temp, with llama-server, or with docker run.")
