"""Finds the one program that a pasted script runs, and what the lines before it prepare."""

from __future__ import annotations

import posixpath
import re
from dataclasses import dataclass, field

from . import shell, wrappers
from .expansion import Variables
from .values import BadValueError

_MAX_DEPTH = 5  # of scripts within scripts
_DECLARATIONS = ("export", "declare", "typeset", "local", "readonly")
_CONTROL = ("if", "for", "while", "until", "case", "function", "[", "[[")
_TUNING = {"nvpmodel": "llama_power_mode", "jetson_clocks": "llama_jetson_clocks", "cpupower": "llama_cpu_governor"}
# They change nothing of what the server does.
_CHORES = re.compile(
    r"(echo|printf|mkdir|ulimit|umask|sleep|sync|wait|trap|disown|clear|pkill|killall"
    r"|(docker|podman) (pull|stop|rm|logs)"
    r"|(source|\.)(?= \S*(setvars\.sh|oneapi-vars\.sh|setup-env\.sh|/activate|bashrc|profile)( |$)))(?= |$)"
)


@dataclass
class Script:
    """What is known once its statements have been read."""

    environment: dict[str, str] = field(default_factory=dict)
    folder: str = "."  # where relative paths start
    words: list[str] = field(default_factory=list)  # the program and its arguments
    dropped: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.variables = Variables(self.environment)
        self._exports_all = False
        self._may_go_on = True  # on the next line, as people leave out the backslashes

    def read(self, text: str, dialect: shell.Dialect, depth: int = 0) -> None:
        if depth > _MAX_DEPTH:
            raise BadValueError("holds too many scripts within scripts. Keep only the server's command.")
        for words, dropped in shell.statements(text, dialect, self.variables):
            self.dropped += dropped
            if words:
                self.take(words, depth)
            if dropped and self.words:
                self._may_go_on = False

    def take(self, words: list[str], depth: int = 0) -> None:
        """One statement."""
        found = wrappers.unwrap(words)
        if chore := _CHORES.match(" ".join([posixpath.basename(each) for each in found.words[:1]] + found.words[1:2])):
            self.dropped.append(chore[1] if chore[1] != "." else "source")
            self._may_go_on = not self.words
        elif setting := _TUNING.get(posixpath.basename("".join(found.words[:1]))):
            self.notes.append(f"{posixpath.basename(found.words[0])} was dropped. {setting} does that, at each boot.")
        elif self.words:
            self._take_after_the_program(words, runs=bool(found.words) or found.script is not None)
        elif not self._take_builtin(found.words):
            self._start(found, depth)

    def server_environment(self) -> dict[str, str]:
        """Without the variables that only carry flags. They may hold a key, and the server reads none of them."""
        return {
            name: value
            for name, value in self.environment.items()
            if not (name in self.variables.used and re.match(r"\s*--?[A-Za-z]\S*\s", value))
        }

    def _take_after_the_program(self, words: list[str], runs: bool) -> None:
        is_value = len(words) == 1 and self.words[-1].startswith("-")
        if self._may_go_on and (words[0].startswith("-") or is_value):
            self.words += words
        elif runs:
            # Only the first is named. The second may be a key, on a line of its own.
            first = posixpath.basename(self.words[0])
            after = f" after {first}" if re.fullmatch(r"[a-z][\w.-]{0,30}", first, re.ASCII) else ""
            raise BadValueError(f"holds a second command{after}, or a line that lacks its \\. Keep only the server's.")

    def _start(self, found: wrappers.Unwrapped, depth: int) -> None:
        runs = bool(found.words) or found.script is not None
        for assignment in found.assignments:
            self._assign(assignment, exports=runs)  # a bare assignment is the shell's own
        if found.folder:
            self._enter(found.folder)
        for name in found.tuners:
            self.notes.append(f"{name} was dropped, with its options: the server runs with the service's own limits.")
        self.words = found.words
        if found.script is not None:
            self.read(found.script, "shell", depth + 1)

    def _take_builtin(self, words: list[str]) -> bool:
        name, arguments = "".join(words[:1]), words[1:]
        if name in _CONTROL:
            raise BadValueError(f"holds the shell's {name}, which is not followed. Keep only the server's command.")
        if name in ("source", "."):
            raise BadValueError("sources a file, which is not read. Paste its variables in the place of that line.")
        if name in ("cd", "pushd") and len(arguments) == 1:
            self._enter(arguments[0])
        elif name in _DECLARATIONS:
            self._declare(arguments, exports=name == "export" or "-x" in arguments)
        elif name == "unset":
            for each in arguments:
                self.environment.pop(each, None)
                self.variables.arrays.pop(each, None)
        elif name == "set":
            self._exports_all = "-a" in arguments or (self._exports_all and "+a" not in arguments)
        else:
            return name == ":"
        return True

    def _declare(self, arguments: list[str], exports: bool) -> None:
        for word in arguments:
            if shell.ASSIGNMENT.match(word):
                self._assign(word, exports)
            elif exports and word in self.variables.arrays:
                self.environment[word] = self.variables.value(word)

    def _assign(self, word: str, exports: bool) -> None:
        target, _equals, value = word.partition("=")
        name = target.removesuffix("+")
        if name != target and name in self.variables.arrays:
            value = self.variables.value(name) + value
        self.variables.arrays[name] = [value]
        if exports or self._exports_all or name in self.environment:
            self.environment[name] = value

    def _enter(self, folder: str) -> None:
        self.folder = folder if folder.startswith("~") else posixpath.join(self.folder, folder)
