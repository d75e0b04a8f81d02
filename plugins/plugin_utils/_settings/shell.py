"""Splits pasted text into words as a shell would. Nothing is run."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from . import values
from .expansion import BACKTICKS, BRACES, SUBSTITUTION, Variables, expand
from .values import BadValueError

# A list of flags, and a unit's ExecStart, never met a shell: there, `<|im_end|>` and `(1|2)` are ordinary text.
Dialect = Literal["shell", "unit", "flags"]

_TARGET = rf"""(?:{SUBSTITUTION}|"[^"\n]*"|'[^'\n]*'|[^\s&|;])+"""
_TEE = rf"\|&?\s*(?:sudo[ \t]+)?tee\b(?:[ \t]+{_TARGET})*"
_REDIRECTION = rf"(?:\d?>>?|&>>?)(?!>)(?:&\d|[ \t]*(?!['\"-]){_TARGET})"
_ITEMS = r"""(?<!\S)"\$(?:\{(?P<array>\w+)\[@\]\}|@|\{@\})"(?![^\s;&|)])"""
_QUOTED = rf'"(?P<double>(?:{SUBSTITUTION}|{BRACES}|\$(?![({{])|[^"\\$]|\\.)*)"'
_SHELL = rf"""(?P<comment>(?<!\S)\#[^\n]*|\|\|[ \t]*(?:exit(?:[ \t]+\d+)?|true)\b)
    | (?P<dropped>{_TEE}|(?<!\S){_REDIRECTION}|(?:(?<!\S)\d|&)?>>?[ \t]*{_TARGET}|<[ \t]*/dev/null)
    | (?P<end>&&|[;\n]) | (?P<background>&) | (?P<items>{_ITEMS}) | {_QUOTED}
    | (?P<expansion>{SUBSTITUTION}|{BACKTICKS}|{BRACES}|\$[A-Za-z_]\w*|(?<!\S)\$[1-9@*](?!\S))
    | (?P<parenthesis>[()]) | (?P<refused>\|\|?|[<>`]|\$\()"""
_NO_SHELL = rf"""(?P<comment>(?<!\S)\#[ \t][^\n]*) | (?P<dropped>(?<!\S)(?:{_TEE}|{_REDIRECTION}))
    | (?P<background>(?<!\S)&\s*\Z) | "(?P<double>(?:[^"\\]|\\.)*)"
    | (?P<expansion>(?<!\S){SUBSTITUTION}|(?<==){SUBSTITUTION}|\$\{{\w+(?::-[\w./:,~-]*)?\}}|\$\$|\$\w+)
    | (?P<refused>(?<!\S)(?:(?:\|\|?|&&)(?=\s+[^\s-])|\$\())"""
_WORDS = r"""| (?P<space>[ \t\r\n]|\\[ \t\r]*\n|(?<!\S)\\(?=\s)|\\(?=\s+-|\s*\Z))
    | '(?P<single>[^']*)' | \\(?P<escaped>.) | (?P<open>['"]) | (?P<plain>[\w./=:,-]+|.)"""
_TOKENS = {
    dialect: re.compile(operators + _WORDS, re.VERBOSE | re.DOTALL)
    for dialect, operators in {"shell": _SHELL, "unit": _NO_SHELL, "flags": _NO_SHELL}.items()
}
_PARTS_OF_A_WORD = ("plain", "single", "escaped", "double", "expansion")
_ONLY_FOR_A_SHELL = re.compile(
    rf"{SUBSTITUTION}|(\$HOME|\$\{{HOME\}})(/[^$\\`]*)?|\$[A-Z][A-Z_0-9]+|\$\{{[A-Z][A-Z_0-9]+(:-[^}}]*)?\}}"
)
_TYPOGRAPHY = str.maketrans({"\u00a0": " ", "\u201c": '"', "\u201d": '"', "\u2018": "'", "\u2019": "'"})
_NAMES = {"|": "a pipe (|)", "$(": "a command substitution, $(...)", "`": "a command substitution, `...`"}
ASSIGNMENT = re.compile(r"(?P<name>[A-Za-z_]\w*)(?P<adds>\+?)=", re.ASCII)


class Statement(NamedTuple):
    words: list[str]
    dropped: list[str]  # what only a shell would have acted on


def statements(text: str, dialect: Dialect, variables: Variables) -> Iterator[Statement]:
    """Each is read only once the caller has seen the one before, and has added what that one set to `variables`."""
    if dialect == "shell" and not re.search(r"['\"]", text):  # a blog has replaced them all
        text = text.translate(_TYPOGRAPHY)
    tokens = _TOKENS[dialect].finditer(text.replace("\\\n", " ") if dialect == "flags" else text)
    line, dropped = _Words(dialect, variables), []
    for token in tokens:
        if token.lastgroup == "parenthesis" and token[0] == "(" and (array := ASSIGNMENT.fullmatch(line.open or "")):
            earlier = variables.arrays.get(array["name"], []) if array["adds"] else []
            variables.arrays[array["name"]] = [*earlier, *_array(tokens, variables)]
            line.open = None
            continue
        line.take(token)
        if token.lastgroup in ("dropped", "background"):
            dropped.append("the redirection of the output" if token.lastgroup == "dropped" else "the &")
        if token.lastgroup in ("end", "background"):
            yield Statement(line.finished(), dropped)
            line, dropped = _Words(dialect, variables), []
    yield Statement(line.finished(), dropped)


def _array(tokens: Iterator[re.Match[str]], variables: Variables) -> list[str]:
    items = _Words("shell", variables)
    for token in tokens:
        if token.lastgroup == "parenthesis" and token[0] == ")":
            return items.finished()
        items.take(token)
    raise BadValueError("cannot be split into words: an array has no closing parenthesis.")


class _Words:
    """Makes words of tokens."""

    def __init__(self, dialect: Dialect, variables: Variables) -> None:
        self._dialect = dialect
        self._variables = variables
        self._words: list[str] = []
        self.open: str | None = None  # the word that the next token may continue

    def finished(self) -> list[str]:
        if self.open is not None:
            self._words.append(self.open)
        self.open = None
        return self._words

    def take(self, token: re.Match[str]) -> None:
        kind = str(token.lastgroup)
        if kind in ("refused", "parenthesis"):
            raise _needs_a_shell(token[0])
        if kind == "open":
            raise BadValueError("cannot be split into words: no closing quotation.")
        if kind == "items":
            self._words += self._variables.items(token["array"] or "@")
        elif kind not in _PARTS_OF_A_WORD:
            self.finished()
        elif kind == "expansion" and self._dialect == "shell" and not ASSIGNMENT.match(self.open or ""):
            self._add_split(expand(token[0], self._variables))
        elif self._dialect == "unit" and self.open is None and _is_bare_variable(token):
            # systemd splits a $NAME that stands alone, and follows the quotes in its value. ${NAME} is one word.
            self._words += values.shell_words(expand(token[0], self._variables))
        else:
            self._add(self._text(kind, token[kind]))

    def _add(self, text: str) -> None:
        self.open = (self.open or "") + text

    def _add_split(self, value: str) -> None:
        for position, part in enumerate(re.split(r"[ \t\r\n]+", value)):
            if position:
                self.finished()
            if part:
                self._add(part)

    def _text(self, kind: str, text: str) -> str:
        if kind == "single" and self._dialect == "unit":
            return text.replace("$$", "$")
        if kind not in ("double", "expansion"):
            return text
        if self._dialect != "flags":
            return expand(text, self._variables, self._dialect)
        # Among flags, a $ is text, unless a value starts with one that only a shell would have understood.
        starts_value = not self.open or re.fullmatch(r"--[\w-]+=", self.open)
        if starts_value and (_ONLY_FOR_A_SHELL.fullmatch(text) or re.match(SUBSTITUTION, text)):
            return expand(text, self._variables)
        return re.sub(r'\\(["\\])', r"\1", text) if kind == "double" else text


def _is_bare_variable(token: re.Match[str]) -> bool:
    stands_alone = not token.string[token.end() : token.end() + 1].strip()
    return stands_alone and bool(re.fullmatch(r"\$[A-Za-z_]\w*", token[0]))


def _needs_a_shell(operator: str) -> BadValueError:
    return BadValueError(
        f"holds {_NAMES.get(operator, f'the operator {operator}')}, but nothing is given to a shell. "
        "Remove it, or write its result. If it is part of a value, put that value in single quotes."
    )
