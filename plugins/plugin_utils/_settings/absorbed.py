"""The flags and variables of a pasted command that have a setting become that setting, with llama.cpp's meaning."""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Mapping
from typing import Any, NamedTuple

from ...module_utils._contracts.recipe import without_logins
from ...module_utils._contracts.spec import FlagValue
from . import server_flags, side_files, values
from .pasted import Command
from .server_flags import Flags
from .values import BadValueError

# Flags by their long name, with their other names. A variable LLAMA_ARG_X stands for the flag --x.
_FLAGS = {
    "model": "m",
    "model-url": "mu",
    "hf-repo": "hf hfr",
    "hf-file": "hff",
    "hf-token": "hft",
    "mmproj": "mm",
    "mmproj-url": "mmu",
    "mmproj-auto": "",
    "alias": "a",
    "host": "",
    "port": "",
    "api-key": "",
    "ssl-cert-file": "",
    "ssl-key-file": "",
    "ui": "webui",
    "ctx-size": "c",
    "kv-unified": "kvu",
    "kv-unified-per-slot": "",
    "parallel": "np n-parallel",
    "gpu-layers": "ngl n-gpu-layers",
    "flash-attn": "fa",
    "threads": "t",
}
_NAMES = {name: flag for flag, others in _FLAGS.items() for name in (flag, *others.split())}
_OPPOSITES = {"no-mmproj": "mmproj-auto", "no-mmproj-auto": "mmproj-auto", "no-ui": "ui", "no-webui": "ui"}
_SWITCHES = ("mmproj-auto", "ui", "kv-unified", "flash-attn")
_VARIABLES = {
    "HF_TOKEN": "hf_token",
    "HF_ENDPOINT": "hf_endpoint",
    "MODEL_ENDPOINT": "hf_endpoint",
    "GGML_CUDA_ENABLE_UNIFIED_MEMORY": "unified_memory",
}
# They describe the folders of the installation that the command was written for.
_OF_THE_OLD_PLACE = ("PATH", "HOME", "LD_LIBRARY_PATH", "LLAMA_CACHE", "HF_HOME", "HF_HUB_CACHE")
_HARMLESS = re.compile(r"(GGML|CUDA|HIP|HSA|ROCR|OMP|NVIDIA)_(?!.*(KEY|TOKEN|SECRET)).*")
_ALL_LAYERS = ("99", "999", "9999")
SECRET = ("api_key", "hf_token")


class Given(NamedTuple):
    flag: str  # as it was written
    value: Any


class Absorbed(NamedTuple):
    settings: dict[str, Given]  # without the prefix, and not yet typed
    flags: Flags  # those that have no setting
    environment: dict[str, str]
    notes: list[str]


def absorb(command: Command, parallel: int) -> Absorbed:
    """`parallel` is the number of slots, unless the command gives one."""
    settings: dict[str, Given] = {}
    taken: dict[str, Given] = {}
    flags, environment, dropped = dict(command.flags), {}, list(command.dropped)
    for name, text in command.environment.items():
        flag = re.sub("^LLAMA_(ARG_|(?=API_KEY$))", "", name).lower().replace("_", "-")
        if name in _VARIABLES:
            # llama.cpp looks only at whether the variable for unified memory is set.
            settings[_VARIABLES[name]] = Given(name, "on" if name.startswith("GGML") else text)
        elif name.startswith("LLAMA_") and (flag in _NAMES or flag in _OPPOSITES):
            _take(taken, flag, Given(name, text))
        elif name.startswith("LLAMA_ARG_") and (planned := server_flags.planned_name(flag)):
            flags.setdefault(planned, text)
        elif name in _OF_THE_OLD_PLACE or name == "LLAMA_ARG_ENDPOINT_METRICS":
            dropped.append(name)
        else:
            environment[name] = text
    from_flags: dict[str, Given] = {}
    for flag in [each for each in flags if each.lstrip("-") in (*_NAMES, *_OPPOSITES)]:
        _take(from_flags, flag.lstrip("-"), Given(flag, flags.pop(flag)))
    taken.update(from_flags)  # llama-server reads its environment first
    settings.update({**_model(taken, command), **_access(taken, command), **_sizes(taken, parallel)})
    if command.container:
        settings.update(runtime=Given("docker run", "docker"), image=Given("the image", command.container.image))
    if command.is_whole:
        flags = side_files.with_paths(flags, command.host_path)
    return Absorbed(settings, flags, environment, _notes(taken, settings, dropped))


def _take(taken: dict[str, Given], name: str, given: Given) -> None:
    flag = _OPPOSITES.get(name) or _NAMES[name]
    if flag in _SWITCHES:
        value: Any = "auto" if given.value == "auto" else given.value is None or not values.is_false(given.value)
        given = Given(given.flag, not value if name in _OPPOSITES else value)
    elif given.value is None or isinstance(given.value, (bool, dict)):
        raise BadValueError(f"holds {given.flag} without a value.")
    elif isinstance(given.value, list) and flag not in ("alias", "api-key"):
        raise BadValueError(f"gives {given.flag} several values. If its value holds spaces, put it in quotes.")
    if flag in taken and taken[flag].value != given.value:
        raise BadValueError(f"holds both {taken[flag].flag} and {given.flag}, with different values. Keep one.")
    taken[flag] = given


def _model(taken: Mapping[str, Given], command: Command) -> dict[str, Given]:
    def file(given: Given) -> Given:
        is_remote = side_files.is_remote(given.value)
        return given if is_remote else Given(given.flag, command.host_path(given.value))

    settings = {}
    if "hf-repo" in taken:
        flag, repo = taken["hf-repo"]
        chosen = f"{repo.partition(':')[0]}/{taken['hf-file'].value}" if "hf-file" in taken else repo
        settings["model"] = Given(flag, chosen)
    elif "hf-file" in taken:
        raise BadValueError(f"holds {taken['hf-file'].flag} without --hf-repo.")
    elif given := taken.get("model-url") or taken.get("model"):  # beside a URL, --model is where to save it
        settings["model"] = file(given)
    if given := taken.get("mmproj-url") or taken.get("mmproj"):
        settings["mmproj"] = file(given)
    elif "mmproj-auto" in taken:
        settings["mmproj"] = Given(taken["mmproj-auto"].flag, "auto" if taken["mmproj-auto"].value else "none")
    return settings


def _access(taken: Mapping[str, Given], command: Command) -> dict[str, Given]:
    same = {"alias": "alias", "hf-token": "hf_token", "host": "host", "port": "port", "ui": "web_ui"}
    settings = {setting: taken[flag] for flag, setting in same.items() if flag in taken}
    if "api-key" in taken:
        flag, keys = taken["api-key"]
        settings["api_key"] = Given(flag, keys if isinstance(keys, list) else keys.split(","))
    for flag, setting in {"ssl-cert-file": "tls_cert", "ssl-key-file": "tls_key"}.items():
        if flag in taken:
            settings[setting] = Given(taken[flag].flag, command.host_path(taken[flag].value))
    if command.container and command.container.published:
        inner = taken["port"].value if "port" in taken else "8080"
        if inner not in command.container.published:
            raise BadValueError(f"publishes no port for the server, which listens on {inner}. Correct -p or --port.")
        address, port = command.container.published[inner]
        settings.update(host=Given("-p", address), port=Given("-p", port))
    return settings


def _sizes(taken: Mapping[str, Given], parallel: int) -> dict[str, Given]:
    settings = {}
    if "flash-attn" in taken:
        settings["flash_attn"] = taken["flash-attn"]
    if given := taken.get("gpu-layers"):
        settings["gpu_layers"] = Given(given.flag, "all" if given.value in (*_ALL_LAYERS, "-2") else given.value)
    if given := taken.get("threads"):
        settings["threads"] = Given(given.flag, "auto" if given.value in ("-1", "0") else given.value)
    if (given := taken.get("parallel")) and given.value != "-1":
        settings["parallel"] = given
        parallel = int(given.value) if re.fullmatch("[1-9][0-9]{0,2}", given.value) else 1
    if given := taken.get("kv-unified-per-slot"):
        settings["ctx_size"] = given
    elif given := taken.get("ctx-size"):
        # The slots divide the context among them, unless they share one cache.
        is_divided = re.fullmatch("[1-9][0-9]{0,11}", given.value) and not _shares_cache(taken)
        settings["ctx_size"] = Given(given.flag, max(int(given.value) // parallel, 256)) if is_divided else given
    return settings


def _shares_cache(taken: Mapping[str, Given]) -> bool:
    return "kv-unified" in taken and bool(taken["kv-unified"].value)


def _notes(taken: Mapping[str, Given], settings: Mapping[str, Given], dropped: list[str]) -> list[str]:
    notes = [f"Dropped, as the service needs none of it: {', '.join(dict.fromkeys(dropped))}."] if dropped else []
    if _shares_cache(taken):
        notes.append(f"{taken['kv-unified'].flag} was dropped: each request gets a whole context of its own.")
    elif "ctx-size" in taken and str(settings["ctx_size"].value) != taken["ctx-size"].value:
        notes.append(f"The slots divide {taken['ctx-size'].flag} among them, and llama_ctx_size is for one request.")
    return notes


def agrees(setting: str, pasted: Any, written: Any) -> bool:
    """Both are typed. A setting may list more keys and names than the command does."""
    if setting in ("api_key", "alias"):
        return set(pasted) <= set(written)
    if setting == "gpu_layers" and str(written) in _ALL_LAYERS:
        return bool(pasted == "all")
    return bool(pasted == written or (setting == "model" and pasted.lower() == written.lower() and ":" in pasted))


def shown(setting: str, value: Any) -> Any:
    """A typed value without its secrets."""
    if setting in SECRET:
        return f"{{{{ vault_llama_{setting} }}}}"
    if setting == "env":
        return {
            name: x if _HARMLESS.fullmatch(name) else f"{{{{ vault_{name.lower()} }}}}" for name, x in value.items()
        }
    if setting == "args":
        return without_logins(shlex.join(word for flag, each in value.items() for word in (flag, *_words(each))))
    if setting == "alias":
        return ",".join(value)
    return without_logins(value) if isinstance(value, str) else value


def _words(value: FlagValue) -> list[str]:
    if isinstance(value, (bool, dict)):
        return [json.dumps(value)]
    return value if isinstance(value, list) else [] if value is None else [value]
