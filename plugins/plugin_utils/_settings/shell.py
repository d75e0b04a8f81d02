"""Splits pasted text into words as a shell would. Nothing is run, and what would run something is refused."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from .values import BadValueError

# A list of flags, and a unit's ExecStart, never met a shell: there, `<|im_end|>` and `(1|2)` are ordinary text.
Dialect = Literal["shell", "unit", "flags"]

_REDIRECTION = r"(?:\d?>>?|&>>?)(?:&\d|[ \t]*[^\s&|;'\"-][^\s&|;]*)"
_SHELL = rf"""(?P<comment>(?<!\S)\#[^\n]*) | (?P<dropped>(?<!\S){_REDIRECTION}|>>?[ \t]*[^\s&|;]+|<[ \t]*/dev/null)
    | (?P<end>&&|[;\n]) | (?P<background>&) | (?P<refused>\|\|?|[<>()`]|\$\()"""
_NO_SHELL = rf"""(?P<comment>(?<!\S)\#[ \t][^\n]*) | (?P<dropped>(?<!\S){_REDIRECTION}) | (?P<end>(?!))
    | (?P<background>(?<!\S)&\s*\Z) | (?P<refused>(?<!\S)(?:(?:\|\|?|&&)(?=\s+[^\s-])|\$\())"""
_WORDS = r"""| (?P<space>[ \t\r\n]|\\[ \t\r]*\n|(?<!\S)\\(?=\s)|\\(?=\s+-|\s*\Z))
    | '(?P<single>[^']*)' | "(?P<double>(?:[^"\\]|\\.)*)" | \\(?P<escaped>.) | (?P<open>['"])
    | (?P<plain>\$\{\w+(?::-[\w./:,~-]*)?\}|\$\w+|[\w./=:,-]+|.)"""
_TOKENS = {
    dialect: re.compile(operators + _WORDS, re.VERBOSE | re.DOTALL)
    for dialect, operators in {"shell": _SHELL, "unit": _NO_SHELL, "flags": _NO_SHELL}.items()
}
_VARIABLE = r"\$\{(?P<braced>[^}]*)\}|\$(?P<bare>[A-Za-z_]\w*)"
_TYPOGRAPHY = str.maketrans({"\u00a0": " ", "\u201c": '"', "\u201d": '"', "\u2018": "'", "\u2019": "'"})
_NAMES = {"|": "a pipe (|)", "$(": "a command substitution, $(...)", "`": "a command substitution, `...`"}


class Statement(NamedTuple):
    words: list[str]
    dropped: list[str]  # what only a shell would have acted on


def statements(text: str, dialect: Dialect, variables: dict[str, str]) -> Iterator[Statement]:
    """Each is read only once the caller has seen the one before, and has added what that one set to `variables`."""
    if dialect == "shell" and not re.search(r"['\"]", text):  # a blog has replaced them all
        text = text.translate(_TYPOGRAPHY)
    statement, word = Statement([], []), None
    for token in _TOKENS[dialect].finditer(text.replace("\\\n", " ") if dialect == "flags" else text):
        kind = str(token.lastgroup)
        if kind == "refused":
            raise _needs_a_shell(token[0])
        if kind == "open":
            raise BadValueError("cannot be split into words: no closing quotation.")
        if kind in ("single", "escaped", "double", "plain"):
            piece = token[kind] if kind in ("single", "escaped") else _expanded(token, word, dialect, variables)
            word = (word or "") + piece
            continue
        statement.words.extend([] if word is None else [word])
        word = None
        if kind in ("dropped", "background"):
            statement.dropped.append("the redirection of the output" if kind == "dropped" else "the &")
        if kind in ("end", "background"):
            yield statement
            statement = Statement([], [])
    statement.words.extend([] if word is None else [word])
    yield statement


def _expanded(token: re.Match[str], before: str | None, dialect: Dialect, variables: dict[str, str]) -> str:
    is_quoted = token.lastgroup == "double"
    text = token["double"] if is_quoted else token[0]
    if dialect == "flags":
        return _as_typed(text, is_quoted, before)

    def replacement(found: re.Match[str]) -> str:
        if found["runs"]:
            if dialect == "shell" or found[0] != "`":
                raise _needs_a_shell(found[0])
            return found[0]
        if found["escaped"]:
            return found["escaped"].strip("\n")
        name, has_default, default = (found["braced"] or found["bare"] or "").partition(":-")
        if name not in variables and not has_default:
            raise _unset(name)
        return variables.get(name, default)

    return re.sub(rf'\\(?P<escaped>["\\$`\n])|(?P<runs>\$\(|`)|{_VARIABLE}', replacement, text)


def _as_typed(text: str, is_quoted: bool, before: str | None) -> str:
    """Among flags, a $ is text, unless a value starts with one that only a shell would have understood."""
    starts_value = not before or re.fullmatch(r"--[\w-]+=", before)
    if starts_value and text.startswith("$("):
        raise _needs_a_shell("$(")
    if starts_value and (home := re.match(r"(\$HOME|\$\{HOME\})(?=/|\Z)", text)):
        text = f"~{text[home.end() :]}"
    elif starts_value and (variable := re.fullmatch(r"\$\{?([A-Z][A-Z_0-9]+)\}?", text)):
        raise _unset(variable[1])
    return re.sub(r'\\(["\\])', r"\1", text) if is_quoted else text


def _needs_a_shell(operator: str) -> BadValueError:
    return BadValueError(
        f"holds {_NAMES.get(operator, f'the operator {operator}')}, but nothing is given to a shell. "
        "Remove it, or write its result. If it is part of a value, put that value in single quotes."
    )


def _unset(name: str) -> BadValueError:
    # A key with a $ in it would otherwise be quoted in part.
    shown = f"the variable ${name}" if re.fullmatch(r"[A-Z][A-Z_]{1,30}", name) else "a variable, after a $"
    return BadValueError(
        f"uses {shown}, which the text does not set. Write its value. If the $ is text, put it in single quotes."
    )
