"""What a shell would put in the place of $NAME, ${NAME:-default}, $((1 + 1)) and $(command). Nothing is run."""

from __future__ import annotations

import ast
import fnmatch
import operator
import re
from collections.abc import Mapping
from typing import Callable

from . import unknown
from .server_flags import MAX_LENGTH
from .values import BadValueError

# Each may be nested three deep.
SUBSTITUTION = r"\$\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)"
BRACES = r"\$\{(?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*\}"
BACKTICKS = r"`[^`]*`"

_VARIABLE = rf"(?P<braces>{BRACES})|\$(?P<bare>[A-Za-z_]\w*)"
_ESCAPED = r'\\(?P<escaped>["\\$`\n])'
_EXPANSIONS = {
    "shell": re.compile(rf"{_ESCAPED}|(?P<runs>{SUBSTITUTION}|{BACKTICKS})|{_VARIABLE}|\A\$(?P<argument>[1-9@*])\Z"),
    "unit": re.compile(rf"{_ESCAPED}|\$(?P<dollar>\$)|(?P<runs>{SUBSTITUTION})|{_VARIABLE}"),
    "compose": re.compile(rf"\$(?P<dollar>\$)|{_VARIABLE}"),
}
_PARAMETER = re.compile(r"(\w+|[@*])(?:\[([@*]|[0-9]{1,4})\])?(?:(:?)([-=+?])(.*))?", re.DOTALL | re.ASCII)
_TRIMMING = re.compile(r"(\w+)(##?|%%?)([\w./*?:-]{1,40})", re.ASCII)
_LONGEST_TRIMMED = 300
_ALL_CPUS = re.compile(
    r"nproc( --all)?|getconf _NPROCESSORS_(ONLN|CONF)|grep -c \W{0,2}processor\W? /proc/cpuinfo"
    r"|sysctl -n hw\.(ncpu|logicalcpu)"
)
_COUNTS_CPUS = re.compile(r"nproc|lscpu|cpuinfo|NPROCESSORS|hw\.[\w.]{0,30}cpu|\0-cpus|\0-count")
_NAMES_ITS_ARGUMENT = re.compile(r"""(?:which|command -v|realpath|readlink -[fem]) (?:"([^"]+)"|([^\s"'|;&]+))""")
_SAME_AS = {"pwd": "PWD", "pwd -P": "PWD", "whoami": "USER", "id -un": "USER"}
_OPERATORS: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,
}


class Variables:
    """Those that the text has set so far. A plain variable is an array of one item."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        given = {"HOME": "~", "PWD": ".", "PATH": "", "LD_LIBRARY_PATH": "", **environment}
        self.arrays: dict[str, list[str]] = {"@": [], "*": [], **{name: [value] for name, value in given.items()}}
        self.used: set[str] = set()
        self._allowance = 10 * MAX_LENGTH  # A=$A$A doubles a value with each line

    def items(self, name: str) -> list[str]:
        found = self.arrays.get(name, [unknown.variable(name)])
        self.used.add(name)
        self._allowance -= sum(len(each) + 1 for each in found)
        if self._allowance < 0:
            raise BadValueError("grows too long when its variables are replaced by their values.")
        return found

    def value(self, name: str) -> str:
        return "".join(self.items(name)[:1])


def expand(text: str, variables: Variables, dialect: str = "shell") -> str:
    """As between double quotes."""

    def replacement(found: re.Match[str]) -> str:
        kind = str(found.lastgroup)
        if kind == "runs":
            return _output(found[0], variables)
        if kind == "braces":
            return _parameter(found[0][2:-1], variables, dialect)
        if kind in ("bare", "argument"):
            return variables.value(found[kind])
        return found[kind].strip("\n")

    return _EXPANSIONS[dialect].sub(replacement, text)


def _parameter(text: str, variables: Variables, dialect: str) -> str:
    if trimming := _TRIMMING.fullmatch(text):
        return _trimmed(variables.value(trimming[1]), trimming[2], trimming[3])
    parts = _PARAMETER.fullmatch(text)
    if not parts:  # such as ${FILE/a/b}
        return unknown.REWRITTEN
    name, index, colon, operation, word = parts.groups("")
    if index.isdigit():
        value = "".join(variables.items(name)[int(index) : int(index) + 1])
    else:
        value = " ".join(variables.items(name)) if index else variables.value(name)
    is_set = name in variables.arrays and bool(value or not colon)
    if operation in ("", "?") or (is_set and operation != "+"):
        return value
    if operation == "+" and not is_set:
        return ""
    other = expand(re.sub(r"""(?s)\A(["'])(.*)\1\Z""", r"\2", word), variables, dialect)
    if operation == "=":
        variables.arrays[name] = [other]
    return other


def _trimmed(value: str, operation: str, pattern: str) -> str:
    """Without the start (#) or the end (%) that matches. Doubled, they take the longest."""
    if not unknown.is_known(value) or len(value) > _LONGEST_TRIMMED:
        return unknown.REWRITTEN
    lengths = range(len(value) + 1)
    for length in reversed(lengths) if len(operation) == 2 else lengths:
        cut = length if operation[0] == "#" else len(value) - length
        removed, kept = (value[:cut], value[cut:]) if operation[0] == "#" else (value[cut:], value[:cut])
        if fnmatch.fnmatchcase(removed, pattern):
            return kept
    return value


def _output(substitution: str, variables: Variables) -> str:
    """Of the few commands whose output follows from their text."""
    is_old_style = substitution.startswith("`")
    command = " ".join(substitution[1 if is_old_style else 2 : -1].split())
    if substitution.startswith("$((") and command.endswith(")"):
        return _arithmetic(command, variables)
    if command in _SAME_AS:
        return variables.value(_SAME_AS[command])
    if named := _NAMES_ITS_ARGUMENT.fullmatch(command):
        return expand(named[1] or named[2], variables)
    if _ALL_CPUS.fullmatch(command):
        return unknown.ALL_CPUS
    if _COUNTS_CPUS.search(command):
        return unknown.SOME_CPUS
    return unknown.OLD_STYLE_OUTPUT if is_old_style else unknown.OUTPUT


def _arithmetic(text: str, variables: Variables) -> str:
    """Its variables need no $."""
    text = re.sub(r"(?<![\w\0-])[A-Za-z_]\w*", lambda name: variables.value(name[0]), expand(text, variables))
    if _COUNTS_CPUS.search(text):
        return unknown.SOME_CPUS
    if not re.fullmatch(r"[0-9 +*/()-]{1,100}", text):
        return unknown.OUTPUT
    try:
        return str(_computed(ast.parse(text, mode="eval").body))
    except (SyntaxError, ValueError, ZeroDivisionError):
        return unknown.OUTPUT


def _computed(node: ast.expr) -> int:
    if isinstance(node, ast.Constant) and isinstance(node.value, int):
        return node.value
    if isinstance(node, ast.BinOp) and type(node.op) in _OPERATORS:
        return _OPERATORS[type(node.op)](_computed(node.left), _computed(node.right))
    raise ValueError("not plain arithmetic")
