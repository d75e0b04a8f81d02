"""What the preset file of llama.cpp's router can carry. It has no quotes and no escapes."""

from __future__ import annotations

import re

MAX_MODELS = 32
NEEDED_VERSION, NEEDED_BUILD = "v1.1.0", 12651
# A value of one of these that the format would cut goes into a file, which the other flag names.
FILE_FLAGS = {
    "--chat-template": "--chat-template-file",
    "--grammar": "--grammar-file",
    "--json-schema": "--json-schema-file",
    "-j": "--json-schema-file",
}


def is_carried(value: str) -> bool:
    return value == value.strip() and not re.search(r"[;#\r\n]", value)


def section_of(name: str) -> str:
    """The router rewrites what follows a colon, as a quant. Such a name is given as an alias of its section."""
    tag = name.rpartition(":")[2]
    return name if ":" not in name or re.fullmatch(r"[A-Z0-9_]+", tag) else name.replace(":", "-")


def name_problem(name: str) -> str | None:
    if name in ("*", "default"):
        return f"llama.cpp's router keeps the name {name} for itself. Choose another."
    if re.search(r"[][;#]", name):
        return f"llama.cpp's router would cut the name {name}. Choose one without ; # [ and ]."
    return None


def flag_problem(flag: str, text: str) -> str | None:
    """`text` is its value as one word."""
    if is_carried(text) or flag in FILE_FLAGS:
        return None
    return (
        f"llama.cpp's router would cut the value of {flag} at a ; or #, a line break or a space at its end. "
        "Remove that, or serve this model from an instance of its own."
    )


def too_old(setting: str, advice: str = "") -> str:
    advice = advice or f"Set llama_version to {NEEDED_VERSION}, or name a newer engine."
    return (
        f"{setting} needs llama.cpp {NEEDED_VERSION} or later. Older builds cut answers when they change models, "
        f"and wake whenever they are looked at. {advice}"
    )
