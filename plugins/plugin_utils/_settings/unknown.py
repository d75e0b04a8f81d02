"""Values that only a shell on the node would know. Each stays in the text as a mark, and matters only where it is used.

A mark starts with NUL, which no setting may hold. It has no character at which a word or a value is split.
"""

from __future__ import annotations

import re
from collections.abc import Mapping

from .server_flags import Flags
from .values import BadValueError

OUTPUT = "\0-output."  # of $(...)
OLD_STYLE_OUTPUT = "\0-backticks."
REWRITTEN = "\0-rewritten."  # by ${...}
ALL_CPUS = "\0-cpus."
SOME_CPUS = "\0-count."  # a number that is computed from them

_MARK = re.compile(r"\0([\w-]*)\.?")
_THREADS = re.compile(r"--?(t|tb|td|tbd|(spec-draft-)?threads(-[a-z-]+)?)")
_READ_BY_THE_SERVER = re.compile(r"(LLAMA|GGML|MTMD|CUDA|NVIDIA|HIP|HSA|ROCR|VK|ZE|ONEAPI|SYCL|HF|MODEL)_\w+")
# They describe the folders of the installation that the command was written for.
OF_THE_OLD_PLACE = ("PATH", "HOME", "LD_LIBRARY_PATH", "LLAMA_CACHE", "HF_HOME", "HF_HUB_CACHE")


def variable(name: str) -> str:
    return f"\0{name}."


def is_known(text: str) -> bool:
    return "\0" not in text


def known(text: str) -> str:
    """The text, for a use that needs all of it."""
    text = text.replace(f"/home/{variable('USER')}/", "~/")
    mark = _MARK.search(text)
    if not mark:
        return text
    if mark[0] == REWRITTEN:
        raise BadValueError("needs a value that the shell would compute in ${...}. Write that value.")
    if mark[1].startswith("-"):
        form = "`...`" if mark[0] == OLD_STYLE_OUTPUT else "$(...)"
        raise BadValueError(
            f"needs the result of a command substitution, {form}, but nothing is given to a shell. "
            "Write its result. If it is part of a value, put that value in single quotes."
        )
    # A key with a $ in it would otherwise be quoted in part.
    shown = f"the variable ${mark[1]}" if re.fullmatch(r"[A-Z][A-Z_]{1,30}|[1-9]", mark[1]) else "a variable, after a $"
    raise BadValueError(
        f"uses {shown}, which the text does not set. Write its value. If the $ is text, put it in single quotes."
    )


def settled_flags(flags: Flags) -> tuple[Flags, list[str]]:
    """The flags with known values, and a note for each one that can do without."""
    settled: Flags = {}
    notes = []
    for flag, value in flags.items():
        if _THREADS.fullmatch(flag) and value == ALL_CPUS:
            settled[flag] = "all" if flag.lstrip("-") in ("t", "threads") else "-1"
        elif _THREADS.fullmatch(flag) and value == SOME_CPUS:
            notes.append(f"{flag} was dropped, as only a shell could compute it. The server chooses the number.")
        elif flag in ("-hft", "--hf-token") and value == variable("HF_TOKEN"):
            notes.append(_unset_note("HF_TOKEN"))
        elif isinstance(value, list):
            settled[flag] = [known(each) for each in value]
        else:
            settled[flag] = known(value) if isinstance(value, str) else value
    return settled, notes


def settled_environment(environment: Mapping[str, str]) -> tuple[dict[str, str], list[str]]:
    """Likewise."""
    settled, notes = {}, []
    for name, value in environment.items():
        is_needed = _READ_BY_THE_SERVER.fullmatch(name) and name not in (*OF_THE_OLD_PLACE, "HF_TOKEN")
        if name == "LLAMA_ARG_THREADS" and value == ALL_CPUS:
            settled[name] = "all"
        elif is_known(value) or (is_needed and not (value == SOME_CPUS and "THREADS" in name)):
            settled[known(name)] = known(value)
        else:
            notes.append(_unset_note(known(name)))
    return settled, notes


def _unset_note(name: str) -> str:
    note = f"{name} was dropped, as the text does not give its value."
    return f"{note} The token is llama_hf_token, or else the controller's HF_TOKEN." if name == "HF_TOKEN" else note
