"""A spec's flags in the words of its engine, which checks them while the old release serves."""

from __future__ import annotations

import contextlib
import json
import re
from pathlib import Path
from typing import Callable, Iterator, NamedTuple

from .._base.diagnosis import explain
from .._base.errors import FleetError
from .._base.known_failures import Trait
from .._base.layout import Instance
from .._contracts import preset
from .._contracts.model import SIDE_FLAGS
from .._contracts.spec import Flag, FlagValue, Secrets, Spec, models_of
from .._contracts.state import lacks_rpc
from .._engines.existing import worker_of
from .._server.flags import Option, parse_help, spell
from .._server.preset import section
from .._system import launch
from .._system.process import last_lines
from .release import engine_manifest, entries_of, traits_of, without_secrets

PRESET = "models.ini"
_IS_RECENT = "--models-memory-margin"  # came with the router that lets an answer finish, and sleeps when watched
_NOBODY = "127.0.0.1:1"


class CommandLine(NamedTuple):
    arguments: list[str]
    of_models: dict[str, list[str]]  # what a router starts, by name
    texts: dict[str, str]  # the files that they name in the release


def spelt(instance: Instance, path: Path, spec: Spec, secrets: Secrets) -> CommandLine:
    if "head" in spec:
        _require_worker(spec)
        return CommandLine([str(word) for flag in spec["flags"] for word in flag], {}, {})
    options, is_router = options_of(spec, secrets), "models" in spec
    flags: list[Flag] = [("--models-preset", str(path / PRESET))] if is_router else _model_files(path, spec)
    if secrets["keys"]:
        flags.append(("--api-key-file", str(path / "keys")))
    if spec["tls"]:
        flags += [("--ssl-cert-file", str(path / "tls.crt")), ("--ssl-key-file", str(path / "tls.key"))]
    if spec["gated"]:
        flags.append(("--path", str(instance.gate)))
    with _about(spec["alias"]):
        line = CommandLine(spell([*flags, *_with_side_files(path, _as_able(spec, options))], options), {}, {})
    for model in models_of(spec) if is_router else []:
        flags = [*_model_files(path, model), *_long_texts_as_files(path, _as_able(model, options), line.texts)]
        with _about(model["alias"]):
            arguments = line.of_models[model["alias"]] = spell(flags, options)
            names = [model["alias"], *model["other_names"]]
            line.texts[PRESET] = line.texts.get(PRESET, "") + section(names, arguments, options)
    return line


def check(line: CommandLine, spec: Spec, secrets: Secrets, command: Callable[[list[str]], launch.Command]) -> None:
    """With --help last, the server parses all of its command line, looks for its devices and loads nothing."""
    for alias, arguments in [] if "head" in spec else [*line.of_models.items(), (spec["alias"], line.arguments)]:
        result = command([*without_workers(arguments), "--help"]).attempt()
        with _about(alias):
            if "RPC not supported" in result.stdout:
                raise FleetError(lacks_rpc("This llama-server"))
            if result.returncode:
                raise _refusal(without_secrets(result.stdout, secrets), traits_of(spec, secrets["environment"]))


def check_unwritten(spec: Spec, secrets: Secrets) -> None:
    """For a release whose files may not be there yet."""
    if "head" in spec:
        return _require_worker(spec)
    options, lines = options_of(spec, secrets), {}
    for model in (_as_able(each, options) for each in models_of(spec)):
        with _about(model["alias"]):
            lines[model["alias"]] = spell([x for x in model["flags"] if not _names_side_files(x[0], model)], options)
    line = CommandLine(spell(spec["flags"], options), lines, {}) if "models" in spec else None
    line = line or CommandLine(lines[spec["alias"]], {}, {})
    return check(line, spec, secrets, lambda arguments: _engine_command(spec, arguments, secrets))


def alone(path: Path, model: Spec, options: dict[str, Option]) -> list[str]:
    """A model's own arguments, with no key, certificate or gate."""
    return spell([*_model_files(path, model), *_with_side_files(path, _as_able(model, options))], options)


def without_workers(arguments: list[str]) -> list[str]:
    """Even --help connects to a worker, and waits for as long as that serves the old release."""
    if "--rpc" not in arguments:
        return arguments
    changed = list(arguments)
    changed[changed.index("--rpc") + 1] = _NOBODY
    if "--device" in changed:
        at = changed.index("--device") + 1
        changed[at] = ",".join(each for each in changed[at].split(",") if not each.startswith("RPC")) or "none"
    return changed


@contextlib.contextmanager
def _about(alias: str) -> Iterator[None]:
    try:
        yield
    except FleetError as error:
        raise FleetError(f"{alias}: {error}") from None


def _require_worker(spec: Spec) -> None:
    if not worker_of(entries_of(spec)[0]):
        raise FleetError(lacks_rpc("This node's engine"))


def options_of(spec: Spec, secrets: Secrets) -> dict[str, Option]:
    usage = _engine_command(spec, ["--help"], secrets).attempt()
    with _about(spec["alias"]):
        if usage.returncode:
            raise _refusal(usage.stdout, traits_of(spec, secrets["environment"]))
        options = parse_help(usage.stdout)
        if "workers" in spec and "--rpc" not in options:
            raise FleetError(lacks_rpc("This llama-server"))
    if _IS_RECENT not in options and ("models" in spec or spec.get("sleeps")):
        raise FleetError(preset.too_old("llama_models" if "models" in spec else "llama_idle_timeout"))
    return options


def _as_able(model: Spec, options: dict[str, Option]) -> Spec:
    kind = str(dict(model["flags"]).get("--spec-type"))
    is_known = "--spec-type" in options and kind in options["--spec-type"].description
    # Older builds that know multi-token prediction have it for fewer architectures.
    if model["alias"] not in model.get("speculates_if_able", []) or (
        is_known and (kind != "draft-mtp" or _IS_RECENT in options)
    ):
        return model
    return {**model, "flags": [each for each in model["flags"] if not each[0].startswith("--spec-")]}


def _paths(path: Path, model: Spec) -> dict[str, str]:
    """Of each role's first file."""
    folder = path / model.get("folder", "")
    return {file["role"]: str(folder / file["role"] / file["name"]) for file in reversed(model["files"])}


def _model_files(path: Path, model: Spec) -> list[Flag]:
    paths = _paths(path, model)
    return [(f"--{role}", paths[role]) for role in ("model", "mmproj") if role in paths]


def _with_side_files(path: Path, model: Spec) -> list[Flag]:
    paths = _paths(path, model)
    return [(x, _located(value, paths) if _names_side_files(x, model) else value) for x, value in model["flags"]]


def _long_texts_as_files(path: Path, model: Spec, texts: dict[str, str]) -> Iterator[Flag]:
    for flag, value in _with_side_files(path, model):
        text = json.dumps(value) if isinstance(value, dict) else str(value)
        if flag in preset.FILE_FLAGS and not preset.is_carried(text):
            name = f"{model['folder']}{flag.lstrip('-')}.txt"
            texts[name] = text
            yield preset.FILE_FLAGS[flag], str(path / name)
        else:
            yield flag, value


def _names_side_files(flag: str, spec: Spec) -> bool:
    """In an older spec, such a flag holds the path of the user's own file."""
    return flag in SIDE_FLAGS and any(file["role"] == flag[2:] for file in spec["files"])


def _located(roles: FlagValue, paths: dict[str, str]) -> str:
    """Each role may be followed by a scale."""
    return re.sub("(?<![^,])[^,:]+", lambda role: paths[role[0]], str(roles))


def _engine_command(spec: Spec, arguments: list[str], secrets: Secrets) -> launch.Command:
    engine, mounts = entries_of(spec)[0], [each for each in arguments if each.startswith("/") and Path(each).exists()]
    environment = {**spec["environment"], **secrets["environment"]}
    return launch.command(engine, engine_manifest(engine), arguments, environment, spec["docker_flags"], mounts)


def _refusal(output: str, traits: list[Trait]) -> FleetError:
    words = last_lines(re.split(r"\n+usage:", output)[0], 5)
    advice = explain(words, traits) or ("Correct llama_args." if "args" in traits else "The cause is unknown.")
    return FleetError(f"llama-server refuses this command line: {words}\n{advice}")
