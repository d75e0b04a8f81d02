"""The flags and variables of a pasted command that have a setting become that setting, with llama.cpp's meaning."""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Mapping
from typing import Any, NamedTuple

from ...module_utils._contracts.recipe import without_logins
from ...module_utils._contracts.spec import SHARED_CACHE, SLOT_LIMIT, FlagValue
from . import container_gpus, sandbox, server_flags, side_files, values
from .docker_run import Container
from .pasted import Command
from .server_flags import Flags
from .unknown import OF_THE_OLD_PLACE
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
_OWN_CACHES = ("--no-kv-unified", "-no-kvu", "--no-kvu")
_SWITCHES = ("mmproj-auto", "ui", "kv-unified", "flash-attn")
_VARIABLES = {
    "HF_TOKEN": "hf_token",
    "HF_ENDPOINT": "hf_endpoint",
    "MODEL_ENDPOINT": "hf_endpoint",
    "GGML_CUDA_ENABLE_UNIFIED_MEMORY": "unified_memory",
}
_HARMLESS = re.compile(r"(GGML|CUDA|HIP|HSA|ROCR|OMP|NVIDIA)_(?!.*(KEY|TOKEN|SECRET)).*")
_VISIBLE = "NVIDIA_VISIBLE_DEVICES"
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


class Slots(NamedTuple):
    """What the settings say, for a command that does not."""

    parallel: int
    shared: bool
    context: object  # llama_ctx_size, if it is set beside the command


def absorb(command: Command, slots: Slots) -> Absorbed:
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
        elif name in OF_THE_OLD_PLACE or name == "LLAMA_ARG_ENDPOINT_METRICS":
            dropped.append(name)
        else:
            environment[name] = text
    from_flags: dict[str, Given] = {}
    for flag in [each for each in flags if each.lstrip("-") in (*_NAMES, *_OPPOSITES)]:
        _take(from_flags, flag.lstrip("-"), Given(flag, flags.pop(flag)))
    taken.update(from_flags)  # llama-server reads its environment first
    for flag in _OWN_CACHES:
        if flag in flags:  # it stays among the flags, as releases have it there
            taken["kv-unified"] = Given(flag, values.is_false(flags[flag]))
    context, cache_flags = _context(taken, slots)
    flags.update(cache_flags)
    settings.update({**_model(taken, command), **_access(taken, command), **_sizes(taken), **context})
    if command.container:
        visible = environment.get(_VISIBLE, "")
        settings.update(_container(command.container, visible))
        if visible != container_gpus.ALL or "container_gpus" in settings:
            environment.pop(_VISIBLE, None)  # the plan sets it
    if command.is_whole:
        flags = side_files.with_paths(flags, command.host_path)
        flags, environment = sandbox.with_node_paths(flags, environment, command)
    return Absorbed(settings, flags, environment, [*_notes(taken, settings, dropped), *command.notes])


def long_name(name: str) -> str | None:
    """Of a flag that has a setting. Both are without dashes."""
    return _OPPOSITES.get(name) or _NAMES.get(name)


def _container(container: Container, visible: str) -> dict[str, Given]:
    settings = {"runtime": Given("docker run", "docker"), "image": Given("the image", container.image)}
    if cards := container_gpus.chosen(container.gpus, visible):
        settings["container_gpus"] = Given("a choice of GPUs", cards)
    elif visible in ("none", "void") and not container.gpus:
        settings["backend"] = Given(_VISIBLE, "cpu")
    return settings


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


def _sizes(taken: Mapping[str, Given]) -> dict[str, Given]:
    settings = {}
    if "flash-attn" in taken:
        settings["flash_attn"] = taken["flash-attn"]
    if given := taken.get("gpu-layers"):
        settings["gpu_layers"] = Given(given.flag, "all" if given.value in (*_ALL_LAYERS, "-2") else given.value)
    if given := taken.get("threads"):
        settings["threads"] = Given(given.flag, "auto" if given.value in ("-1", "0") else given.value)
    if (given := taken.get("parallel")) and given.value != "-1":
        settings["parallel"] = given
    return settings


def _context(taken: Mapping[str, Given], slots: Slots) -> tuple[dict[str, Given], Flags]:
    """llama_ctx_size, and the flags that say how the slots hold their caches."""
    size, limit = taken.get("ctx-size"), taken.get("kv-unified-per-slot")
    count = _count(taken["parallel"].value if "parallel" in taken else None) or slots.parallel
    shared = bool(taken["kv-unified"].value) if "kv-unified" in taken else slots.shared
    flags: Flags = {SHARED_CACHE: None if shared else False} if "kv-unified" in taken else {}
    total = _count(size.value if size else slots.context if shared else None)
    if limit and not 0 < total < _count(limit.value) * count:
        # Each slot can reach its limit, so there is nothing to share.
        return {"ctx_size": limit}, {SHARED_CACHE: False} if shared else flags
    if limit and shared and _count(limit.value) < total:
        flags[SLOT_LIMIT] = limit.value
    if size and total and not shared:
        size = Given(size.flag, max(total // count, 256))
    return {"ctx_size": size} if size else {}, flags


def _count(value: object) -> int:
    """Or 0, for what is no positive number."""
    return int(str(value)) if re.fullmatch("[1-9][0-9]{0,11}", str(value)) else 0


def _notes(taken: Mapping[str, Given], settings: Mapping[str, Given], dropped: list[str]) -> list[str]:
    notes = [f"Dropped, as the service needs none of it: {', '.join(dict.fromkeys(dropped))}."] if dropped else []
    if "ctx-size" in taken and str(settings["ctx_size"].value) != taken["ctx-size"].value:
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
    if setting in ("alias", "container_gpus"):
        return ",".join(value)
    return without_logins(value) if isinstance(value, str) else value


def _words(value: FlagValue) -> list[str]:
    if isinstance(value, (bool, dict)):
        return [json.dumps(value)]
    return value if isinstance(value, list) else [] if value is None else [value]
