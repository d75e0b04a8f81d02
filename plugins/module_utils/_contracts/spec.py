"""A spec describes a release completely, apart from its secrets."""

from __future__ import annotations

from typing import Any, Dict, List, Literal, Mapping, Tuple, TypedDict, Union, cast

from .._base.files import digest
from .model import Pin
from .recipe import Recipe

# These add up when they are given again, and take no comma-separated list.
REPEATABLE = ("--logit-bias", "-l", "--dry-sequence-breaker")
LOAD_SWITCHES = {"--mmap": "--no-mmap", "--mlock": "", "--direct-io": "--no-direct-io"}
LOAD_MODE = ("--load-mode", "-lm", "--lm")
LOAD_FLAGS = {*LOAD_MODE, *LOAD_SWITCHES, *LOAD_SWITCHES.values()}
# The plan writes these. Any other flag of a spec is from llama_args.
PLANNED_FLAGS = {
    "--alias", "--host", "--port", "--ctx-size", "--parallel", "--device", "--n-gpu-layers", "--flash-attn",
    "--threads", "--fit", "--load-mode", "--cache-ram", "--ctx-checkpoints", "--metrics", "--no-webui",
    "--models-max", "--sleep-idle-seconds", "--rpc",
}  # fmt: skip

FlagValue = Union[None, bool, str, List[str], Dict[str, object]]
Flag = Tuple[str, FlagValue]
ServerState = Literal["serving", "drained", "stopped"]


class SpecFile(TypedDict):
    role: str  # its folder in the release: model, mmproj, or the name by which a flag refers to a side file
    name: str
    sha256: str | None  # unknown only in a plan, until the file has been fetched


class OnDemand(TypedDict):
    """What one model of a router has for itself."""

    alias: str
    other_names: list[str]
    parallel: int
    flags: list[Flag]
    devices: list[str]


class Worker(TypedDict):
    """As its head knows it."""

    node: str
    instance: str
    address: str
    port: int
    devices: list[str]


class Head(TypedDict):
    """As its worker knows it."""

    node: str
    instance: str
    address: str  # the only one that may connect


class _OnlyWhereSet(TypedDict, total=False):
    other_names: list[str]  # llama-server answers to any name, and would sort these before the main one
    hides_page: bool  # behind a gateway, where --no-webui would hide the gate too
    models: list[OnDemand]  # it is a router. Its own flags are then those of no model
    folder: str  # only in what `models_of` makes of a router
    sleeps: bool  # by llama_idle_timeout, which promises more than the flag in llama_args
    speculates_if_able: list[str]  # the models whose --spec-type is the plan's idea, and is dropped for an old engine
    workers: list[Worker]
    head: Head  # it is a worker, and has no file


class Spec(_OnlyWhereSet):
    """A release's name is a digest of these keys and values. A change to any key restarts every fleet."""

    alias: str
    host: str
    port: int
    keyed: bool
    tls: bool
    parallel: int
    gated: bool  # whether it serves the health page that a gateway checks
    data_dir: str
    engine: Recipe
    files: list[SpecFile]
    flags: list[Flag]
    environment: dict[str, str]
    docker_flags: list[str]
    devices: list[str]
    shared_memory: bool
    start_timeout: int
    stall_timeout: int
    drain_timeout: int


class Secrets(TypedDict):
    keys: list[str]
    environment: dict[str, str]
    tls_cert: str
    tls_key: str


class PlannedMemory(TypedDict):
    """The bytes to which a server may grow."""

    main: int
    gpu: int


class _OnlyWithFiles(TypedDict, total=False):
    pin: Pin  # a worker has none
    side_pins: dict[str, Pin]  # by their place in the release. Older notes have none


class ReleaseNotes(_OnlyWithFiles):
    """Kept with a release, but no part of its name."""

    memory: PlannedMemory


class ReleaseDetails(ReleaseNotes):
    """What a release's manifest holds beside the list of its files."""

    spec: Spec
    arguments: list[str]  # as its engine spells them


def read_spec(stored: Mapping[str, Any]) -> Spec:
    """Every spec that comes from JSON passes through here. Keys that an older spec lacks are filled in."""
    flags = list(map(tuple, stored["flags"]))
    older = {"parallel": int(dict(flags).get("--parallel", 1)), "gated": False}
    models = [{**each, "flags": list(map(tuple, each["flags"]))} for each in stored.get("models", [])]
    return cast(Spec, {**older, **stored, "flags": flags, **({"models": models} if models else {})})


def folder_of(index: int) -> str:
    """Where a release holds the files of a router's model. The first has the place of an only model."""
    return f"{index + 1}/" if index else ""


def models_of(spec: Spec) -> list[Spec]:
    """Each model as if it had a server to itself."""
    if "models" not in spec:
        return [] if "head" in spec else [spec]
    shared = {key: value for key, value in spec.items() if key != "models"}
    found = []
    for index, model in enumerate(spec["models"]):
        folder = folder_of(index)
        roles = [file["role"].rpartition("/") for file in spec["files"]]
        files = [{**x, "role": role[2]} for x, role in zip(spec["files"], roles) if role[0] + role[1] == folder]
        found.append(cast(Spec, {**shared, **model, "files": files, "folder": folder}))
    return found


def context_of(model: Spec) -> int:
    return int(str(dict(model["flags"])["--ctx-size"])) // model["parallel"]


def release_name(spec: Spec, secrets: Secrets) -> str:
    return digest([spec, secrets])


def files_of(pin: Pin, side_pins: Mapping[str, Pin]) -> list[SpecFile]:
    """What a release takes from its pins. A different download source does not make a new release.

    The place of a side file is its role. That of a model is a folder, as it may come with a projector.
    """
    return [
        SpecFile(role=place + file["role"] * (place[-1:] in ("", "/")), name=file["name"], sha256=file["sha256"])
        for place, each in [("", pin), *sorted(side_pins.items())]
        for file in each["resolution"]["files"]
    ]


def returning_spec(current: Spec, previous: Spec) -> Spec:
    """What a rollback runs: the previous spec, with today's keys, certificate and gateway."""
    previous = with_gating(previous, current["gated"])
    return {**previous, "keyed": current["keyed"] or previous["keyed"], "tls": current["tls"] or previous["tls"]}


def with_gating(spec: Spec, gated: bool) -> Spec:
    """The gate is served in place of the web UI, which must therefore be on."""
    flags = [each for each in spec["flags"] if not gated or each[0] != "--no-webui"]
    changed: Spec = {**spec, "gated": gated, "flags": flags}
    if flags != spec["flags"]:
        changed["hides_page"] = True
    elif not gated and changed.pop("hides_page", False):
        flags.append(("--no-webui", None))
    return changed


def serves_alike(one: Spec, other: Spec) -> bool:
    """Whether they differ at most in being behind a gateway, which a rollback does not undo."""
    gated = one["gated"] or other["gated"]
    return {**with_gating(one, gated), "hides_page": False} == {**with_gating(other, gated), "hides_page": False}
