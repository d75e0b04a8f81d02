"""Write flags in the form that one particular llama-server accepts, according to its --help."""

from __future__ import annotations

import difflib
import json
import re
from typing import NamedTuple, Sequence

from .._base.errors import FleetError
from .._contracts.model import SIDE_FLAGS
from .._contracts.spec import LOAD_MODE, LOAD_SWITCHES, REPEATABLE, Flag, FlagValue

_TRUE, _FALSE = ("true", "yes", "on", "1"), ("false", "no", "off", "0")
# The collection adds these flags itself, so they are left out for an older engine that lacks them.
_IF_KNOWN = ("--cache-ram", "--ctx-checkpoints", "--fit", "--direct-io", "--slot-prompt-similarity")
# --load-mode replaced these flags, and no build has both.
_LOAD_MODES = {
    "auto": [],
    "none": ["--no-mmap"],
    "mmap": ["--mmap"],
    "mlock": ["--no-mmap", "--mlock"],
    "mmap+mlock": ["--mlock"],
    "dio": ["--direct-io"],
}
_RENAMED = [
    ("--spec-draft-n-max", "--draft-max", "--draft-n", "--draft"),
    ("--spec-draft-n-min", "--draft-min", "--draft-n-min"),
    ("--ctx-checkpoints", "--swa-checkpoints"),
]


class Option(NamedTuple):
    names: list[str]
    placeholder: str  # empty if it takes no value
    description: str


def parse_help(text: str) -> dict[str, Option]:
    options = {}
    for block in re.split(r"\n(?=-)", text):
        heading = re.match(r"(--?[A-Za-z][\w.-]*(?:, +--?[A-Za-z][\w.-]*)*)(?: (\S+))?", block)
        if heading and "argument has been removed" not in block:
            option = Option(re.split(", +", heading[1]), heading[2] or "", block)
            options.update(dict.fromkeys(option.names, option))
    return options


def spell(flags: Sequence[Flag], options: dict[str, Option]) -> list[str]:
    """Turn (flag, value) pairs into arguments. A value is None, a boolean, text, a list of texts or a mapping."""
    arguments, problems = [], []
    for flag, value in _translate_load_mode(flags, options):
        name = _known_name(flag, options)
        if name:
            try:
                arguments += _spell_one(name, value, options[name])
            except FleetError as error:
                problems.append(str(error))
        elif flag not in _IF_KNOWN:
            nearest = difflib.get_close_matches(flag, options, n=1)
            problems.append(f"This llama-server has no flag {flag}." + "".join(f" Did you mean {x}?" for x in nearest))
    if problems:
        raise FleetError(" ".join([*problems, "Correct llama_args."]))
    return arguments


def _known_name(flag: str, options: dict[str, Option]) -> str | None:
    renamed = next((names for names in _RENAMED if flag in names), ())
    short = flag[1:] if flag.startswith("--") else flag  # a mapping's keys do not say how many dashes they have
    return next((name for name in (flag, *renamed, short) if name in options), None)


def _spell_one(flag: str, value: FlagValue, option: Option) -> list[str]:
    if not option.placeholder:
        return _spell_switch(flag, value, option)
    if value is None and "--flash-attn" in option.names:
        value = True  # it took no value at first, and guides still write it so
    if value is None:
        raise FleetError(f"{flag} needs a value ({option.placeholder}).")
    if isinstance(value, bool):
        words = ("off", "on") if re.search(r"on\|off|- off:", option.description) else ("0", "1")
        return [flag, words[value]]
    if isinstance(value, dict):
        return [flag, json.dumps(value)]
    if pair := re.match(rf"[^\n]*? ({re.escape(option.placeholder)} [A-Z]+)(\n|  )", option.description):
        # A file and its scale, which newer builds take as one word.
        values = value if isinstance(value, list) else value.rsplit(":", 1) if flag in SIDE_FLAGS else value.split()
        if len(values) != 2:
            raise FleetError(f"{flag} needs two values ({pair[1]}).")
        return [flag, *values]
    if isinstance(value, list):
        return _spell_list(flag, value, option)
    if "--n-gpu-layers" in option.names and value == "all" and "'all'" not in option.description:
        return [flag, "999"]
    return [flag, value]


def _spell_list(flag: str, values: list[str], option: Option) -> list[str]:
    if flag in REPEATABLE:
        return [word for value in values for word in (flag, value)]
    if len(values) > 1 and not re.search(r",\.\.|comma[- ]separated|with a comma", option.description):
        raise FleetError(f"{flag} takes one value. If that holds spaces, put it in quotes.")
    return [flag, ",".join(values)]


def _spell_switch(flag: str, value: FlagValue, option: Option) -> list[str]:
    if value == "auto" and "--flash-attn" in option.names:
        return []
    if _is_on(flag, value):
        return [flag]
    # The help lists a switch's names before those of its opposite: -kvo, --kv-offload, -nkvo, --no-kv-offload.
    positives = [index for index, name in enumerate(option.names) if re.match("--(?!no-)", name)]
    if not positives or not option.names[-1].startswith("--no-"):
        return []
    return [option.names[positives[-1] if option.names.index(flag) > positives[-1] else -1]]


def _is_on(flag: str, value: FlagValue) -> bool:
    word = "true" if value is None else str(value).lower()
    if word not in (*_TRUE, *_FALSE):
        raise FleetError(f"{flag} takes no value.")
    return word in _TRUE


def _translate_load_mode(flags: Sequence[Flag], options: dict[str, Option]) -> list[Flag]:
    if "--load-mode" not in options:
        translated: list[Flag] = []
        for flag, value in flags:
            old = _LOAD_MODES.get(str(value)) if flag in LOAD_MODE else None
            translated += [(flag, value)] if old is None else [(each, None) for each in old]
        return translated

    wanted, others = {}, []
    for flag, value in flags:
        positive = next((name for name, negative in LOAD_SWITCHES.items() if flag in (name, negative)), None)
        if positive:
            wanted[positive] = _is_on(flag, value) == (flag == positive)
        else:
            others.append((flag, value))
    if wanted.get("--direct-io"):
        mode = "dio"
    elif wanted.get("--mlock"):
        mode = "mmap+mlock" if wanted.get("--mmap", True) else "mlock"
    elif "--mmap" in wanted:
        mode = "mmap" if wanted["--mmap"] else "none"
    else:
        return list(others)
    return [*others, ("--load-mode", mode)]
