"""The flags that name a file. Each file becomes part of the release, and the flag names it by its role there."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Callable, NamedTuple

from ...module_utils._base.errors import FleetError
from ...module_utils._contracts.model import SIDE_FLAGS, Source, is_path
from ...module_utils._contracts.spec import FlagValue
from ...module_utils._gguf.names import DRAFTERS
from . import drafts
from .model_source import parse_side_file
from .server_flags import Flags

_NAMES = {
    **{flag[2:]: flag for flag in SIDE_FLAGS},
    "md": "--model-draft",
    "spec-draft-model": "--model-draft",
    "jf": "--json-schema-file",
}
_DRAFT_REPOSITORY = ("hfd", "hfrd", "hf-repo-draft", "spec-draft-hf", "spec-draft-hf-repo")
_VARIABLES = {
    "LLAMA_ARG_HFD_REPO": "--hf-repo-draft",
    "LLAMA_ARG_SPEC_DRAFT_HF_REPO": "--hf-repo-draft",
    "LLAMA_ARG_CHAT_TEMPLATE_FILE": "--chat-template-file",
    "LLAMA_ARG_MODEL_DRAFT": "--model-draft",
    "LLAMA_ARG_SPEC_DRAFT_MODEL": "--model-draft",
}
_SCALE = r"[-+]?(\d+\.?\d*|\.\d+)"
MAX_FILES = 64


class SideFile(NamedTuple):
    role: str  # its folder in the release
    flag: str
    source: Source
    drafters: list[str]  # the kinds that a draft's repository is searched for, before a whole model


def split(flags: Flags, environment: dict[str, str], endpoint: str) -> tuple[Flags, dict[str, str], list[SideFile]]:
    """The flags and variables without the files' sources, and those sources."""
    named = {flag: environment[name] for name, flag in _VARIABLES.items() if name in environment}
    kept: Flags = {}
    files: list[SideFile] = []
    given = {_NAMES.get(name.lstrip("-"), name): value for name, value in {**named, **flags}.items()}
    drafters = drafts.kinds_of(given)
    if repository := _draft_repository(given):
        given = {flag: value for flag, value in given.items() if flag.lstrip("-") not in _DRAFT_REPOSITORY}
        file = given.get("--model-draft")  # beside a repository, it names a file there
        given["--model-draft"] = f"{repository.partition(':')[0]}/{file}" if file else repository
        drafters = drafters if "--spec-type" in given else list(DRAFTERS)
    for flag, value in given.items():
        if flag not in SIDE_FLAGS:
            kept[flag] = value
            continue
        listed = []
        for number, (text, scale) in enumerate(_items(flag, value), 1):
            role = flag[2:] + (f"-{number}" if number > 1 else "")
            source = parse_side_file(flag, text, endpoint)
            files.append(SideFile(role, flag, source, drafters if flag == "--model-draft" else []))
            listed.append(role + scale)
        kept[flag] = ",".join(listed)
    if len(files) > MAX_FILES:
        raise FleetError(f"llama_args names {len(files)} files, and the limit is {MAX_FILES}.")
    return kept, {name: value for name, value in environment.items() if name not in _VARIABLES}, files


def _draft_repository(flags: Flags) -> str | None:
    named = [_items("--model-draft", value) for flag, value in flags.items() if flag.lstrip("-") in _DRAFT_REPOSITORY]
    return named[-1][0][0] if named else None


def with_paths(flags: Flags, host_path: Callable[[str], str]) -> Flags:
    """In a whole command, what is not plainly a URL or on the Hub is a path, as it is to llama.cpp."""

    def moved(flag: str, value: FlagValue) -> str:
        return ",".join((x if is_remote(x) else host_path(x)) + scale for x, scale in _items(flag, value))

    side = {name: _NAMES.get(name.lstrip("-")) for name in flags}
    if _draft_repository(flags):
        side = {name: None if flag == "--model-draft" else flag for name, flag in side.items()}
    return {name: moved(flag, value) if (flag := side[name]) else value for name, value in flags.items()}


def long_name(name: str) -> str | None:
    """Of a flag that names a side file. Both are without dashes."""
    return _NAMES[name][2:] if name in _NAMES else None


def is_remote(text: str) -> bool:
    if is_path(text) or text.startswith("~"):
        return False
    return bool(re.search(r"://|^(hf|huggingface)\.co/|^[\w.-]+/[\w.-]+[:@]", text))


def _items(flag: str, value: FlagValue) -> list[tuple[str, str]]:
    """Each source, with its scale after a colon if the flag takes one."""
    if not value or isinstance(value, (bool, dict)):
        raise FleetError(f"llama_args must give {flag} a file.")
    texts = value if isinstance(value, list) else [value]
    if SIDE_FLAGS[flag] in ("text", "draft"):
        if len(texts) > 1:
            raise FleetError(f"llama_args gives {flag} several values. If its path holds spaces, put it in quotes.")
        return [(texts[0], "")]
    parts = [each.strip() for text in texts for each in text.split(",")]
    return list(_scaled(flag, parts)) if flag.endswith("-scaled") else [(each, "") for each in parts]


def _scaled(flag: str, parts: list[str]) -> Iterator[tuple[str, str]]:
    """Older builds took the scale as a word of its own."""
    for part in re.sub(rf",(?={_SCALE}(,|$))", ":", ",".join(parts)).split(","):
        found = re.fullmatch(rf"(.+)[: ]({_SCALE})", part)
        if not found:
            raise FleetError(f"llama_args must give {flag} a file and its scale, as in ./adapter.gguf:0.5.")
        yield found[1], f":{found[2]}"
