"""Finds the server's flags in what guides print: a script, a `docker run`, a unit, a Quadlet or a Compose service.

Each form comes down to the words of one program, with its variables and its folder.
"""

from __future__ import annotations

import posixpath
import re
import shlex
from dataclasses import dataclass, field, replace
from typing import Any

from . import compose, docker_run, server_flags, shell, units, unknown, values, wrappers
from .docker_run import Container
from .expansion import Variables
from .script import Script
from .values import BadValueError

_SERVER = re.compile(r"(llama[-_.]?(cpp-)?)?server(\.exe)?")


@dataclass
class Command:
    flags: server_flags.Flags = field(default_factory=dict)
    environment: dict[str, str] = field(default_factory=dict)
    program: str = ""  # empty if there were only flags, or a container
    container: Container | None = None
    folder: str = "."  # where relative paths start
    home: str = "~"
    dropped: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def is_whole(self) -> bool:
        return bool(self.program or self.container)

    def host_path(self, path: str) -> str:
        """A path of the command, as a setting would name it."""
        if self.container:
            path = self.container.host_path(path)
        if not path.startswith(("/", "~")):
            path = posixpath.normpath(unknown.known(posixpath.join(self.folder, path)))
        path = re.sub(r"^~(?=/)", lambda _tilde: self.home, path)
        return path if path.startswith(("/", "~", "./", "../")) else f"./{path}"


def read(value: Any) -> Command:
    """`value` is llama_args, in any of its forms."""
    if isinstance(value, Command):  # a section of a models.ini
        return value
    value = values.structured(value)
    server_flags.require_size(value)
    if isinstance(value, list) and isinstance(value[0], str) and not value[0].startswith("-"):
        value = " ".join(str(x) if " " in value[0] else shlex.quote(str(x)) for x in value)
    if isinstance(value, dict) and compose.is_compose(value):
        return _command(compose.read(value))
    if isinstance(value, (dict, list)):
        return Command(server_flags.parse(value))
    text = values.text(value)
    if text.startswith("-") and not re.match(r"---\s", text):
        return _read_flags(text)
    text = without_wrapping(str(value))
    if compose.is_compose(text):
        return _command(compose.read(text))
    if units.is_unit(text):
        return _command(*units.read(text))
    script = Script()
    script.read(text, "shell")
    return _command(script)


def may_be_whole(value: Any) -> bool:
    """For a value that could not be read: whether it is more than flags."""
    if isinstance(value, str):
        return not value.startswith(("-", "{", "[")) or units.is_unit(value) or compose.is_compose(value)
    return isinstance(value, dict) and compose.is_compose(value)


def without_wrapping(text: str) -> str:
    """An editor's byte order mark, and Markdown's fences."""
    return re.sub(r"(?m)^[ \t]*```\w*[ \t\r]*$", "", text.removeprefix("\ufeff"))


def _read_flags(text: str) -> Command:
    statements = list(shell.statements(text, "flags", Variables({})))
    words = [word for statement in statements for word in statement.words]
    flags, notes = unknown.settled_flags(server_flags.parse_words(words))
    return Command(flags, dropped=[each for statement in statements for each in statement.dropped], notes=notes)


def _command(script: Script, home: str = "~") -> Command:
    command = Command(folder=script.folder, home=home, dropped=script.dropped, notes=script.notes)
    words, environment = script.words, script.server_environment()
    options = docker_run.options_of(words)
    if options is not None:
        container = docker_run.read(options, script.environment)
        inner = _inside(container)
        command.container = replace(container, folder=inner.folder)
        command.dropped += [f"Docker's {' '.join(dict.fromkeys(container.dropped))}"] if container.dropped else []
        command.dropped += inner.dropped
        command.notes += inner.notes
        words, environment = inner.words, inner.server_environment()
        if words[:1] in (["--server"], ["-s"]):  # how the image `full` is told which program to run
            words = words[1:]
        elif words and not words[0].startswith("-"):
            words = _after_program(words)
    elif words and words[0].startswith("-"):  # there were only variables in front
        command.program = "llama-server"
    else:
        command.program, words = "".join(words[:1]), _after_program(words)
        if not unknown.is_known(command.program):
            command.program = posixpath.basename(command.program)
    unknown.known("".join(words[:1]))  # it would have held the first flag
    flags = server_flags.parse_words([re.sub("^[\u2013\u2014]", "--", word) for word in words])
    command.flags, of_flags = unknown.settled_flags(flags)
    command.environment, of_variables = unknown.settled_environment(environment)
    command.notes += of_flags + of_variables
    return command


def _inside(container: Container) -> Script:
    """What runs in it. An entrypoint that is no wrapper stands for the server, as the image's own does."""
    program, words = "".join(container.entrypoint[:1]), [*container.entrypoint[1:], *container.arguments]
    if wrappers.is_wrapper(program) or posixpath.basename(program) == "llama":
        words = [program, *words]
    script = Script(dict(container.environment), container.folder)
    script.take(words)
    return script


def _after_program(words: list[str]) -> list[str]:
    name = unknown.known(posixpath.basename(words[0])) if words else ""
    if _SERVER.fullmatch(name):
        return words[1:]
    if name == "llama" and words[1:2] in (["serve"], ["server"]):
        return words[2:]
    runs = f"runs {name}, and " if re.fullmatch(r"[a-z][a-z.-]{1,18}3?", name) else ""
    raise BadValueError(
        f"{runs}must start with a flag such as --temp, with llama-server, or with docker run. "
        "It may also be the text of a unit, a Quadlet, a Compose file or a models.ini."
    )
