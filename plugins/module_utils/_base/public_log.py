"""The part of a log that may be published.

llama-server quotes prompts and answers in warnings, in exceptions and with --verbose, and they cannot be told by their
words. So only lines of known sources are kept. They may still hold names and addresses.
"""

from __future__ import annotations

import itertools
import re
from typing import Iterator

from .known_failures import FAILURES

LEFT_OUT = "<left out>"
_LONGEST_LINE = 300

# A router puts a model's port first. Older builds write no time and no level.
_PREFIX = re.compile(r"(?:\[ *\d+\] )?(?:\d+\.\d\d\.\d{3} (?P<level>[IWED]) )?")
_MICROSECONDS = re.compile(r"(?m)^((?:\[ *\d+\] )?\d+\.\d\d\.\d{3})\.\d{3} ")  # with them, a time looks like an address
_OF_SYSTEMD = r"llamafleet\S*\.service: |(?:Start(?:ing|ed)|Stopp(?:ing|ed)|Failed to start) .*llama-server"
_OF_THE_SYSTEM = re.compile(rf"{_OF_SYSTEMD}|llamafleet: ")
_SOURCES = (
    # llama.cpp, as it finds its devices and loads a model
    r"(?:ggml|gguf|llama_(?:model|context|kv|memory|params|init|prepare)|load_(?:backend|tensors))\w*: ",
    r"(?:common_(?:init|fit|params)|sched_|graph_|alloc_|clip_|system_info|build|main)\w*: ",
    r"srv +(?:load_model|llama_server|server_(?:setup|run_i|on_li)|main|start): ",
    # Its last words, and those of the drivers and of Docker
    r"(?:CUDA|ROCm|SYCL) error|Nv[A-Z]\w+|vk::| +(?:Device \d+|current device): | +(?:cuda|cublas|cu|hip)[A-Z]\w+\(",
    r"\S*(?:ggml|llama|mtmd|common|server)\S*\.(?:c|cu|cuh|cpp|h):\d+: ",
    r"\S*/(?:lib\S+|llama-server)\(\S*\) ?\[0x|terminate called",
    r"error: invalid argument|\S+: error while loading shared libraries|docker: |nvidia-container-cli",
    # The gateway, and a crash of our Python
    r"\[(?:ALERT|WARNING|NOTICE)\]|\S+ for .+ is (?:UP|DOWN)\b|Traceback \(| +File \"\S*llamafleet",
)
_OF_THE_ENGINE = re.compile("|".join(_SOURCES))
_FUNCTION = re.compile(r"(?:(?:srv|slot|que|res|cmn) +)?[\w()]+: ")
_EXCEPTION = re.compile(r" *what\(\): |\w+(?:Error|Exception): ")
# Without levels, only these tell where a quoted text may begin, and where it has ended.
_BEFORE_A_QUOTE = re.compile(r"grammar|template|unparsed|exception")
_AFTER_A_QUOTE = re.compile(r"(?:srv|slot) +[\w()]+: ")


def public_lines(log: str) -> list[str]:
    """A run of lines that are left out becomes one line that counts them."""
    lines: list[str] = []
    for is_public, run in itertools.groupby(_judged(_MICROSECONDS.sub(r"\1 ", log)), bool):
        judged = list(run)
        lines += judged if is_public else [f"<lines left out: {len(judged)}>"]
    return lines


def _judged(log: str) -> Iterator[str]:
    """What may be shown of each line, if anything."""
    may_be_quoting = False  # a quoted text has lines of its own, which can look like any source's
    has_levels = False
    for line in filter(str.strip, log.splitlines()):
        prefix = _PREFIX.match(line)
        level, start = (prefix["level"], prefix.end()) if prefix else (None, 0)
        is_of_the_system = bool(_OF_THE_SYSTEM.match(line))
        has_levels = bool(level) or (has_levels and not is_of_the_system)
        if level or is_of_the_system or (not has_levels and _AFTER_A_QUOTE.match(line, start)):
            may_be_quoting = False
        if level == "D":
            may_be_quoting = True
            yield ""
        elif may_be_quoting:
            yield _without_its_text(line, 0)
        elif is_of_the_system or _OF_THE_ENGINE.match(line, start):
            yield line[:_LONGEST_LINE]
        else:
            source = (_FUNCTION if level in ("W", "E") else _EXCEPTION).match(line, start)
            may_be_quoting = bool(source or _BEFORE_A_QUOTE.search(line)) or (has_levels and level != "I")
            yield _without_its_text(line, source.end() if source else 0)


def _without_its_text(line: str, kept: int) -> str:
    """A known failure is told in our own words."""
    cause = next((known.cause for known in FAILURES if re.search(known.signature, line[:_LONGEST_LINE])), None)
    if cause:
        return f"{line[:kept]}<left out, and means: {cause}>"
    return line[:kept] + LEFT_OUT if kept else ""
