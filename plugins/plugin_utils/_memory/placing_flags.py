"""The flags in llama_args and llama_env that move memory, each under one name."""

from __future__ import annotations

import re

from ...module_utils._contracts.spec import FlagValue
from .._settings import values
from .._settings.server_flags import ADDING_UP, Flags
from .._settings.typed import ServerSettings

# A release keeps the user's own spelling, so these are not renamed when the settings are read.
_MODELLED = {
    "--override-tensor": "ot",
    "--cpu-moe": "cmoe",
    "--n-cpu-moe": "ncmoe",
    "--n-cpu-ffn": "ncffn",
    "--moe-cache-mib": "",
    "--split-mode": "sm",
    "--tensor-split": "ts",
    "--main-gpu": "mg",
    "--kv-offload": "kvo",
    "--no-kv-offload": "nkvo",
    "--mmproj-offload": "",
    "--no-mmproj-offload": "",
    "--cache-prompt": "",
    "--no-cache-prompt": "",
    "--slot-prompt-similarity": "sps",
    "--pooling": "",
    "--attention": "",
    "--gpu-layers-draft": "ngld spec-draft-ngl n-gpu-layers-draft",
    "--cache-type-k-draft": "ctkd spec-draft-type-k spec-draft-cache-type-k",
    "--cache-type-v-draft": "ctvd spec-draft-type-v spec-draft-cache-type-v",
}
_NOT_MODELLED = {
    "--rpc": "",
    "--shard": "ple",
    "--device-draft": "devd spec-draft-device",
    "--override-tensor-draft": "otd spec-draft-override-tensor",
    "--cpu-moe-draft": "cmoed spec-draft-cpu-moe",
    "--n-cpu-moe-draft": "ncmoed spec-draft-ncmoe spec-draft-n-cpu-moe",
    "--spec-draft-n-ubatch": "",
    "--mmproj-device": "mmdev",
    "--image-min-tokens": "",
    "--image-max-tokens": "",
    "--mtmd-batch-max-tokens": "",
    "--lazy-mode": "lzm",
}
_NAMES = {name: flag for flag, names in {**_MODELLED, **_NOT_MODELLED}.items() for name in (flag[2:], *names.split())}
_VARIABLE = "LLAMA_ARG_"


def flags_of(server: ServerSettings) -> Flags:
    """llama-server reads its environment first, so llama_args wins, unless the flag's values add up."""
    given: list[tuple[str, FlagValue]] = [
        (_NAMES[name], value)
        for variable, value in server.env.items()
        if variable.startswith(_VARIABLE) and (name := variable[len(_VARIABLE) :].lower().replace("_", "-")) in _NAMES
    ]
    given += [(_NAMES.get(flag.lstrip("-"), flag), value) for flag, value in server.args.items()]
    flags: Flags = {}
    for flag, value in given:
        adds = flag in ADDING_UP and flag in flags
        flags[flag] = [*items(flags, flag), *items({flag: value}, flag)] if adds else value
    return flags


def is_on(flags: Flags, flag: str) -> bool:
    return flag in flags and (flags[flag] is None or not values.is_false(flags[flag]))


def is_off(flags: Flags, flag: str) -> bool:
    """For a switch that is on by default."""
    return is_on(flags, f"--no-{flag[2:]}") or (flag in flags and not is_on(flags, flag))


def items(flags: Flags, flag: str) -> list[str]:
    """The parts of a value that is a comma-separated list."""
    value = flags.get(flag)
    text = ",".join(value) if isinstance(value, list) else value if isinstance(value, str) else ""
    return [each.strip() for each in text.split(",") if each.strip()]


def draft_file(flags: Flags) -> str | None:
    return str(flags["--model-draft"]) if flags.get("--model-draft") else None


def adapter_files(flags: Flags) -> list[str]:
    return [each.partition(":")[0] for flag in ("--lora", "--lora-scaled") for each in items(flags, flag)]


def not_modelled(flags: Flags) -> list[str]:
    sizes = [each for each in items(flags, "--override-kv") if re.match(r"(?!tokenizer|general).*=int:", each)]
    return [flag for flag in flags if flag in _NOT_MODELLED] + (["--override-kv"] if sizes else [])
