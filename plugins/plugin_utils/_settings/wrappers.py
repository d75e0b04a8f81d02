"""Programs that only start another one, such as sudo, numactl and `bash -c`."""

from __future__ import annotations

import posixpath
import re
from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple

from .shell import ASSIGNMENT


class _Wrapper(NamedTuple):
    valued: str = ""  # its options that take a value, without their dashes
    operands: int = 0  # the words between its options and the program
    tunes: bool = False  # it changes how the program runs, so the user is told that it was dropped
    script: str = ""  # its options whose value is a script
    folder: str = ""  # those whose value is the working folder
    variable: str = ""  # those whose value is NAME=value


_SHELL = _Wrapper("o O", script="c")
_WRAPPERS = {
    **dict.fromkeys(("$", "%", "nohup", "setsid", "command", "unbuffer", "caffeinate"), _Wrapper()),
    **dict.fromkeys(("tini", "dumb-init", "eval"), _Wrapper()),
    **dict.fromkeys(("sh", "bash", "dash", "zsh"), _SHELL),
    "exec": _Wrapper("a"),
    "time": _Wrapper("f o format output"),
    "sudo": _Wrapper("u g p C T user group prompt", folder="D chdir"),
    "doas": _Wrapper("u"),
    "su": _Wrapper("s g shell group", operands=1, script="c command"),
    "runuser": _Wrapper("u g s l user group shell", script="c command"),
    "gosu": _Wrapper(operands=1),
    "env": _Wrapper("u unset", folder="C chdir"),
    "stdbuf": _Wrapper("i o e input output error"),
    "flock": _Wrapper("w E timeout", operands=1, script="c command"),
    "screen": _Wrapper("S t c h Logfile"),
    "tmux": _Wrapper("s n t L", operands=1, folder="c", variable="e"),
    "systemd-inhibit": _Wrapper("what who why mode"),
    "systemd-run": _Wrapper(
        "u p unit property description slice uid gid nice",
        tunes=True,
        folder="working-directory",
        variable="E setenv",
    ),
    "timeout": _Wrapper("s k signal kill-after", operands=1, tunes=True),
    "numactl": _Wrapper("N m C i p P cpunodebind membind physcpubind interleave preferred preferred-many", tunes=True),
    "taskset": _Wrapper(operands=1, tunes=True),
    "chrt": _Wrapper(operands=1, tunes=True),
    "nice": _Wrapper("n adjustment", tunes=True),
    "ionice": _Wrapper("c n class classdata", tunes=True),
    "choom": _Wrapper("n adjust", tunes=True),
    **dict.fromkeys(("prlimit", "gamemoderun", "prime-run"), _Wrapper(tunes=True)),
}


@dataclass
class Unwrapped:
    words: list[str] = field(default_factory=list)  # the program and its arguments
    script: str | None = None  # in their place
    assignments: list[str] = field(default_factory=list)
    folder: str = ""
    tuners: list[str] = field(default_factory=list)


def is_wrapper(program: str) -> bool:
    return posixpath.basename(program) in _WRAPPERS


def unwrap(words: list[str]) -> Unwrapped:
    found, rest = Unwrapped(), deque(words)
    while rest and found.script is None and (ASSIGNMENT.match(rest[0]) or is_wrapper(rest[0])):
        word = rest.popleft()
        if ASSIGNMENT.match(word):
            found.assignments.append(word)
            continue
        name = posixpath.basename(word)
        _skip_arguments(_WRAPPERS[name], rest, found)
        if _WRAPPERS[name].tunes:
            found.tuners.append(name)
        if name == "eval" or (name == "tmux" and len(rest) == 1):
            found.script = " ".join(rest)
    if found.script is None:
        found.words = list(rest)
    return found


def _skip_arguments(wrapper: _Wrapper, rest: deque[str], found: Unwrapped) -> None:
    valued = " ".join([wrapper.valued, wrapper.script, wrapper.folder, wrapper.variable]).split()
    operands = wrapper.operands
    while rest and (operands or rest[0].startswith("-")):
        word = rest.popleft()
        if not word.startswith("-"):
            operands -= 1
            continue
        option, value = _option(word, valued)
        if option and not value and rest:
            value = rest.popleft()
        if option in wrapper.script.split():
            found.script = value
        elif option in wrapper.folder.split():
            found.folder = value
        elif option in wrapper.variable.split() and ASSIGNMENT.match(value):
            found.assignments.append(value)


def _option(word: str, valued: list[str]) -> tuple[str, str]:
    """The option in this word that takes a value, if there is one, and what the word holds of that value."""
    name, _equals, value = word.lstrip("-").partition("=")
    if name in valued:
        return name, value
    letters = "".join(each for each in valued if len(each) == 1)
    joined = letters and re.fullmatch(rf"-[A-Za-z]*?([{letters}])(.*)", word, re.DOTALL)  # -dmS, -n10
    return (joined[1], joined[2]) if joined else ("", "")
