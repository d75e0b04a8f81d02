"""llama_args and llama_env: read them, and keep out what a setting owns or what endangers the node."""

from __future__ import annotations

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from ...module_utils._contracts.spec import REPEATABLE, FlagValue
from . import values
from .values import BadValueError

Flags = dict[str, FlagValue]

MAX_LENGTH = 120_000  # Linux passes no argument of 128 KiB
# Given again, each of these adds to its comma-separated list.
ADDING_UP = (
    "-ot", "--override-tensor", "--override-kv", "--lora", "--lora-scaled", "--control-vector",
    "--control-vector-scaled", "--shard", "--api-key",
)  # fmt: skip


class _Owned(NamedTuple):
    advice: str
    flags: str
    variables: str = ""  # without LLAMA_ARG_


_OWNED = [
    _Owned("Set llama_model", "m model mu model-url hf hfr hf-repo hff hf-file dr docker-repo"),
    _Owned("It would choose another model and port", "fim-* gpt-oss-* embd-*-default vision-*-default"),
    _Owned("Set llama_hf_token", "hft hf-token"),
    _Owned("Set llama_mmproj", "mm mmproj mmu mmproj-url mmproj-auto no-mmproj no-mmproj-auto"),
    _Owned("Set llama_alias", "a alias"),
    _Owned("Set llama_host", "host"),
    _Owned("Set llama_port", "port reuse-port"),
    _Owned("Set llama_api_key", "api-key api-key-file"),
    _Owned("Set llama_tls_cert and llama_tls_key", "ssl-cert-file ssl-key-file"),
    _Owned("Set llama_web_ui", "ui no-ui webui no-webui"),
    _Owned("Set llama_ctx_size", "c ctx-size"),
    _Owned("Set llama_parallel", "np parallel", "N_PARALLEL"),
    _Owned("Set llama_gpu_layers", "ngl gpu-layers n-gpu-layers"),
    _Owned("Set llama_flash_attn", "fa flash-attn"),
    _Owned("Set llama_threads", "t threads"),
    _Owned("Serve several models with llama_models", "models-dir"),
    _Owned("Paste the text of that file into llama_models", "models-preset"),
    _Owned("It would hide the routes that prove the server works", "api-prefix no-metrics", "ENDPOINT_METRICS"),
    _Owned("It would end the server at once", "h help usage version list-devices cl cache-list completion-bash"),
]
_DANGEROUS_SWITCHES = r"ag|agent|connect|(web)?ui-mcp-proxy|(?!no-).*-allow-private-urls|allow-unauthenticated-tools"
_DANGEROUS = re.compile(
    rf"{_DANGEROUS_SWITCHES}|tools|tools-runtime|connect-code|mcp-.*|(static-|media-|slot-save-)?path|log-prompts-dir"
)
_GUARDED_SWITCHES = re.compile(rf"{_DANGEROUS_SWITCHES}|metrics")
# The memory plan reads these, so each has one spelling, and none may hide in the environment.
_PLANNED = {
    "--batch-size": "b batch",
    "--ubatch-size": "ub ubatch",
    "--cache-type-k": "ctk",
    "--cache-type-v": "ctv",
    "--cache-ram": "cram",
    "--ctx-checkpoints": "ctxcp swa-checkpoints",
    "--device": "dev",
    "--fit": "",
    "--swa-full": "",
    "--kv-unified": "kvu",
    "--kv-unified-per-slot": "",
    "--spec-type": "",
    "--spec-draft-n-max": "draft draft-n draft-max",
    "--embeddings": "embedding",
    "--rerank": "reranking",
}
_SPELLINGS = {name: flag for flag, names in _PLANNED.items() for name in (flag[2:], *names.split())}


def require_size(value: Any) -> None:
    if len(str(value)) > MAX_LENGTH or "\\x00" in repr(value).replace("\\\\", ""):
        raise BadValueError(f"must be under {MAX_LENGTH} characters, without NUL. Put a long template in a file.")


def parse(value: dict[Any, Any] | list[Any]) -> Flags:
    if isinstance(value, dict):
        return {_flag(str(name)): _value(given) for name, given in value.items()}
    return parse_words([each for item in value for each in _words_of(item)])


def parse_words(words: list[str]) -> Flags:
    groups: list[list[str]] = []
    for word in words:
        # A key may start with a dash, and must never be shown as an unknown flag.
        is_key = groups and groups[-1] in (["--api-key"], ["--api_key"]) and not word.startswith("--")
        if re.match(r"--?[A-Za-z][\w.-]*(=|$)", word) and not is_key:
            groups.append(word.split("=", 1))  # llama-server itself refuses --flag=value
        elif groups:
            groups[-1].append(word)
        else:
            raise BadValueError("must start with a flag, such as --temp.")
    flags: Flags = {}
    for name, *given in groups:
        flag = _flag(name)
        if flag in REPEATABLE:
            given = [*_texts(flags.get(flag)), *given]
        elif flag in ADDING_UP and flags.get(flag) and _texts(flags[flag]) != given:
            given = [",".join([*_texts(flags[flag]), *given])]
        elif flags.get(flag) and _texts(flags[flag]) != given:
            raise BadValueError(f"holds {flag} twice, and llama-server keeps only one. Join the values with a comma.")
        flags[flag] = given[0] if len(given) == 1 else given or None
    return flags


def planned_name(name: str) -> str | None:
    """The flag of this name, if the memory plan reads it."""
    return _SPELLINGS.get(name)


def problems(flags: Flags, environment: dict[str, str], allow_tools: bool) -> list[str]:
    found = []
    for flag, value in flags.items():
        found += _objections(f"llama_args holds {flag}", _meaning(flag, value), allow_tools)
        if flag == "--cache-ram" and not re.fullmatch("[0-9]{1,12}", str(value)):
            found.append("llama_args must give --cache-ram a size in MiB. Without a limit it fills the node's memory.")
    for variable in environment:
        if variable.startswith(("LLAMA_ARG_", "LLAMA_API_KEY")):
            name = re.sub("^LLAMA_(ARG_)?", "", variable).lower().replace("_", "-")
            found += _objections(f"llama_env holds {variable}", name, allow_tools)
            if name in _SPELLINGS:
                found.append(f"llama_env holds {variable}. Give {_SPELLINGS[name]} in llama_args instead.")
    return found


def _meaning(flag: str, value: FlagValue) -> str:
    """A switch that is set to false stands for its opposite: `no-agent: false` is --agent."""
    name = flag.lstrip("-")
    positive = name.removeprefix("no-")
    if values.is_false(value) and _GUARDED_SWITCHES.fullmatch(positive):
        return f"no-{name}" if name == positive else positive
    return name


def _texts(value: FlagValue) -> list[str]:
    return value if isinstance(value, list) else [value] if isinstance(value, str) else []


def _objections(subject: str, name: str, allow_tools: bool) -> list[str]:
    if _DANGEROUS.fullmatch(name) and not allow_tools:
        return [f"{subject}, which opens the node's files, shell or network to clients. Set llama_allow_tools=true."]
    variable = name.upper().replace("-", "_")
    return [
        f"{subject}. {owner.advice}: remove it there."
        for owner in _OWNED
        if variable in owner.variables.split() or any(fnmatchcase(name, flag) for flag in owner.flags.split())
    ]


def _flag(name: str) -> str:
    if not re.fullmatch(r"-{0,2}[A-Za-z][\w.-]*", name):
        raise BadValueError("must have flags as its keys, such as temp or --top-k.")
    bare = name.lstrip("-").replace("_", "-")
    return _SPELLINGS.get(bare) or (f"-{bare}" if re.match("-[^-]", name) else f"--{bare}")


def _value(given: Any) -> FlagValue:
    if given is None or isinstance(given, (bool, dict)):
        return given
    return [str(each) for each in given] if isinstance(given, list) else str(given)


def _words_of(item: Any) -> list[str]:
    """An item of a list is one word, unless it is a flag with its value, such as "--temp 0.7"."""
    if isinstance(item, bool):
        return ["on" if item else "off"]
    if isinstance(item, (dict, list)) or item is None:
        raise BadValueError("must be a list of plain words. Put quotes around JSON, and around text with a colon.")
    together = re.fullmatch(r"(--?[A-Za-z][\w.-]*)\s+(.*)", str(item), re.DOTALL)
    if not together:
        return [str(item)]
    return [together[1], *([together[2]] if together[2].startswith(("{", "[")) else values.shell_words(together[2]))]


def kind_of(flags: Flags) -> str:
    """What a server with these flags computes, in the probe's words."""
    on = [flag for flag, value in flags.items() if value is None or not values.is_false(value)]
    if "--rerank" in on or ("--embeddings" in on and flags.get("--pooling") == "rank"):
        return "rerank"
    return "embedding" if "--embeddings" in on else "completion"


def flags_in_environment(names: Iterable[str]) -> list[str]:
    own = (name.removeprefix("LLAMA_ARG_") for name in names if name.startswith("LLAMA_ARG_"))
    return ["--" + name.lower().replace("_", "-") for name in own]
