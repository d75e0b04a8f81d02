"""Reads a pasted models.ini, the preset file of llama.cpp's router. Each section is one model's command."""

from __future__ import annotations

import re
from typing import Any

from . import absorbed, pasted, server_flags, side_files, units
from .server_flags import Flags
from .values import BadValueError

_START = re.compile(r"(?:[ \t\r]*(?:[;#].*|version=.*|[\w-]+ +=.*)?\n)*[ \t]*\[[^]\n\"',]+\][ \t]*(?:[;#].*)?\r?\n")
# The router decides these for all of its models. It ignores most of them in a section too.
_OF_THE_ROUTER = re.compile(
    r"--(host|port|api-key(-file)?|ssl-.*|(no-)?(web)?ui|(no-)?models-.*|load-on-startup|stop-timeout|dedup-cache-models)"
)
# A key may be a flag's variable, which in all other cases has the flag's name.
_FLAG_OF_VARIABLE = {
    "CHECKPOINT_MIN_SPACING_NT": "checkpoint-min-step",
    "ENDPOINT_METRICS": "metrics",
    "ENDPOINT_PROPS": "props",
    "ENDPOINT_SLOTS": "slots",
    "ROPE_SCALING_TYPE": "rope-scaling",
    "SPEC_DRAFT_CACHE_TYPE_K": "cache-type-k-draft",
    "SPEC_DRAFT_CACHE_TYPE_V": "cache-type-v-draft",
    "STATIC_PATH": "path",
    "THINK": "reasoning-format",
    "THINK_BUDGET": "reasoning-budget",
    "THINK_BUDGET_MESSAGE": "reasoning-budget-message",
}
_SYNONYMS = {"temperature": "temp", "n": "n-predict", "predict": "n-predict", "ncmoe": "n-cpu-moe", "s": "seed"}
_BOOLEANS = {"enabled": "true", "disabled": "false"}


def is_models_ini(value: Any) -> bool:
    if not isinstance(value, str):
        return False
    text = pasted.without_wrapping(value)
    return bool(_START.match(f"{text}\n")) and "\n" in text.strip() and not units.has_sections_of_a_unit(text)


def read(text: str) -> dict[str, pasted.Command]:
    """By the name that clients use. The model that is to be loaded at the start comes first."""
    server_flags.require_size(text)
    sections = _sections(pasted.without_wrapping(text))
    shared = sections.pop("*", {})
    if not sections:
        raise BadValueError("holds a models.ini without a model. Give each model a section, such as [chat].")
    merged = {name: _over(shared, own) for name, own in sections.items()}
    order = sorted(merged, key=lambda name: merged[name].get("--load-on-startup") not in ("true", "on", "1"))
    return {name: _command(name, merged[name]) for name in order}


def _sections(text: str) -> dict[str, Flags]:
    """configparser would keep a comment that follows a value without a space, and join indented lines."""
    sections: dict[str, Flags] = {}
    section: Flags = {}
    for number, written in enumerate(text.splitlines(), 1):
        line = re.split("[;#]", written, maxsplit=1)[0].strip()
        key, equals, value = (part.strip() for part in line.partition("="))
        if heading := re.fullmatch(r"\[([^]]+)\]", line):
            section = sections[heading[1].strip()] = {}
        elif line and not (equals and re.fullmatch(r"[A-Za-z_][\w.-]*", key)):
            raise BadValueError(f"holds a models.ini whose line {number} is neither [name] nor key = value.")
        elif line and key.lower() != "version":
            if not sections:
                raise BadValueError(f"holds a models.ini whose line {number} is in no section. Put [*] above it.")
            value = re.sub(r"""^(["'])([^"']*)\1$""", r"\2", value)  # the format has no quotes, but people write them
            section.update(server_flags.parse({_flag(key): _BOOLEANS.get(value, value)}))
    return sections


def _flag(key: str) -> str:
    if not key.isupper() or "_" not in key:
        return key
    name = re.sub("^LLAMA_(ARG_)?", "", key)
    return _FLAG_OF_VARIABLE.get(name, name.lower())


def _over(shared: Flags, own: Flags) -> Flags:
    """A section's value wins over that of [*], in whatever spelling."""
    replaced = {_identity(flag) for flag in own}
    return {**{flag: value for flag, value in shared.items() if _identity(flag) not in replaced}, **own}


def _identity(flag: str) -> str:
    name = flag.lstrip("-")
    long_name = absorbed.long_name(name) or side_files.long_name(name) or _SYNONYMS.get(name, name)
    return long_name.removeprefix("no-")


def _command(name: str, flags: Flags) -> pasted.Command:
    kept = {flag: value for flag, value in flags.items() if not _OF_THE_ROUTER.fullmatch(flag)}
    if {"model", "model-url", "hf-repo"}.isdisjoint(map(_identity, kept)):
        if "/" not in name:
            raise BadValueError(f"holds a models.ini whose section [{name}] names no model. Add model = or hf = there.")
        kept["--hf-repo"] = name  # the router would have found it in its cache
    return pasted.Command(kept, program="llama-server", dropped=[flag[2:] for flag in flags if flag not in kept])
