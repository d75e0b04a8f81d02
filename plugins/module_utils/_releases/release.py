"""A release is a folder with all that one server needs. Its name derives from its spec and its secrets."""

from __future__ import annotations

import json
import os
import re
from pathlib import Path
from typing import cast

from .._base import files, store
from .._base.diagnosis import explain
from .._base.errors import FleetError
from .._base.known_failures import Trait
from .._base.layout import DataDir, Instance
from .._base.tls import NOT_A_PAIR, is_pair
from .._contracts.model import SIDE_FLAGS
from .._contracts.recipe import EngineDetails, engine_details, engine_name
from .._contracts.spec import (
    PLANNED_FLAGS,
    Flag,
    FlagValue,
    ReleaseDetails,
    ReleaseNotes,
    Secrets,
    Spec,
    read_spec,
    release_name,
    serves_alike,
)
from .._server.client import Server
from .._server.flags import parse_help, spell
from .._system import launch
from .._system.process import account_ids, last_lines


class Release:
    def __init__(self, path: Path, manifest: ReleaseDetails) -> None:
        self.path = path
        self.name = path.name
        self.manifest = manifest
        self.spec = read_spec(manifest["spec"])
        self.engine, self.models = _entries(self.spec)
        self.model_path = str(path / "model" / self.spec["files"][0]["name"])
        self.agent_link = path / "agent"  # to the agent that has started it, which is no part of its name

    @staticmethod
    def at(path: Path) -> Release | None:
        """The release in a folder, or behind a link."""
        path = files.target_of(path) or path
        manifest = store.manifest(path)
        return Release(path, cast(ReleaseDetails, manifest)) if manifest else None

    def secrets(self) -> Secrets:
        def read(name: str) -> str:
            return (self.path / name).read_text(errors="replace") if (self.path / name).exists() else ""

        try:
            environment = json.loads(read("environment.json"))
        except ValueError:
            environment = {}
        return Secrets(
            keys=read("keys").splitlines(), environment=environment, tls_cert=read("tls.crt"), tls_key=read("tls.key")
        )

    def server(self) -> Server:
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.spec["host"], self.spec["host"])
        address = f"[{host}]" if ":" in host else host
        url = f"{'https' if self.spec['tls'] else 'http'}://{address}:{self.spec['port']}"
        # The certificate names the node as clients know it, not as it is reached from here.
        return Server(url, next(iter(self.secrets()["keys"]), None), validate_certs=False)

    def runs_as(self, other: Release) -> bool:
        """Whether the two differ in nothing but keys, certificates and being behind a gateway."""
        return serves_alike(self.spec, other.spec) and self.secrets()["environment"] == other.secrets()["environment"]

    def editions(self) -> list[str | None]:
        return [each and each["edition"] for each in map(store.manifest, [self.path, self.engine, *self.models])]

    def command(self, *more: str, container: str | None = None) -> launch.Command:
        arguments = self.manifest["arguments"]
        own_files = [each for each in arguments if each.startswith("/") and not each.startswith(str(self.path))]
        return launch.command(
            self.engine,
            _engine_manifest(self.engine),
            [*arguments, *more],
            {**self.spec["environment"], **self.secrets()["environment"]},
            [*self.spec["docker_flags"], *([f"--name={container}"] if container else [])],
            [*map(str, [self.path, *self.models]), *filter(os.path.exists, own_files)],
        )

    def without_model(self, port: int, key: str, container: str) -> launch.Command:
        """Its engine on loopback, where it serves only its chat page."""
        given = {**self.spec["environment"], **self.secrets()["environment"]}
        environment = {name: value for name, value in given.items() if not name.startswith("LLAMA_")}
        return launch.command(
            self.engine,
            _engine_manifest(self.engine),
            ["--host", "127.0.0.1", "--port", str(port)],
            {**environment, "LLAMA_API_KEY": key},
            [*self.spec["docker_flags"], f"--name={container}"],
        )

    @property
    def pools(self) -> bool:
        return dict(self.spec["flags"]).get("--pooling") != "none"

    def command_line(self) -> list[str]:
        """For people to read: the server's own arguments, without Docker's around them."""
        program = engine_details(self.engine).get("executable")
        return [str(self.engine / program) if program else "llama-server", *self.manifest["arguments"]]

    def traits(self) -> list[Trait]:
        return _traits(self.spec, self.secrets()["environment"])

    def without_secrets(self, text: str) -> str:
        return _without_secrets(text, self.secrets())


def write(instance: Instance, spec: Spec, secrets: Secrets, notes: ReleaseNotes) -> tuple[Release, bool]:
    """Return the release, checked against its engine, and whether it had to be written."""
    path = instance.releases / release_name(spec, secrets)
    existing = Release.at(path)
    if existing and store.is_untouched(path):
        _check(existing)
        return existing, False
    folder = store.draft(path)
    try:
        _fill(folder, spec, secrets)
        arguments = _arguments(instance, path, spec, secrets)
        store.publish(folder, path, ReleaseDetails(**notes, spec=spec, arguments=arguments))
    finally:
        files.remove(folder)
    release = Release.at(path)
    if release is None:
        raise FleetError(f"{path} was removed while it was being written. Run the playbook again.")
    _check(release)
    return release, True


def _entries(spec: Spec) -> tuple[Path, list[Path]]:
    data = DataDir(spec["data_dir"])
    return data.engines / engine_name(spec["engine"]), [data.models / str(file["sha256"]) for file in spec["files"]]


def _engine_manifest(engine: Path) -> EngineDetails:
    manifest = engine_details(engine)
    if not manifest:
        raise FleetError(f"The engine {engine} is missing. Run site.yml: it restores engines.")
    return manifest


def _fill(folder: Path, spec: Spec, secrets: Secrets) -> None:
    engine, models = _entries(spec)
    files.link(folder / "engine", engine)
    for file, entry in zip(spec["files"], models):
        # The server finds the parts of a split model by their names.
        files.link(folder / file["role"] / file["name"], entry / "data.gguf")
    files.write(folder / "environment.json", json.dumps(secrets["environment"]), 0o600)
    keys = "".join(f"{key}\n" for key in secrets["keys"])
    group = account_ids()[1]
    for name, text in {"keys": keys, "tls.crt": secrets["tls_cert"], "tls.key": secrets["tls_key"]}.items():
        if text:
            files.write(folder / name, text, 0o640)
            os.chown(folder / name, 0, group)
    # The manifest's checksums would let any user test guesses at a key.
    os.chown(folder, 0, group)
    folder.chmod(0o750)
    if spec["tls"] and not is_pair(folder / "tls.crt", folder / "tls.key"):
        raise FleetError(NOT_A_PAIR)


def _arguments(instance: Instance, path: Path, spec: Spec, secrets: Secrets) -> list[str]:
    first_of = {file["role"]: str(path / file["role"] / file["name"]) for file in reversed(spec["files"])}
    flags: list[Flag] = [(f"--{role}", first_of[role]) for role in ("model", "mmproj") if role in first_of]
    if secrets["keys"]:
        flags.append(("--api-key-file", str(path / "keys")))
    if spec["tls"]:
        flags += [("--ssl-cert-file", str(path / "tls.crt")), ("--ssl-key-file", str(path / "tls.key"))]
    if spec["gated"]:
        flags.append(("--path", str(instance.gate)))
    for flag, value in spec["flags"]:
        flags.append((flag, _located(value, first_of) if _names_side_files(flag, spec) else value))
    return _spelt(spec, flags, secrets["environment"])


def _names_side_files(flag: str, spec: Spec) -> bool:
    """In an older spec, such a flag holds the path of the user's own file."""
    return flag in SIDE_FLAGS and any(file["role"] == flag[2:] for file in spec["files"])


def _located(roles: FlagValue, paths: dict[str, str]) -> str:
    """Each role may be followed by a scale."""
    return re.sub("(?<![^,])[^,:]+", lambda role: paths[role[0]], str(roles))


def _spelt(spec: Spec, flags: list[Flag], environment: dict[str, str]) -> list[str]:
    usage = _engine_command(spec, ["--help"], environment).attempt()
    if usage.returncode:
        raise _refusal(usage.stdout, _traits(spec, environment))
    return spell(flags, parse_help(usage.stdout))


def check_flags(spec: Spec, secrets: Secrets) -> None:
    """What `write` checks, for a release that is not written, and whose side files may not be there yet."""
    flags = [each for each in spec["flags"] if not _names_side_files(each[0], spec)]
    arguments = _spelt(spec, flags, secrets["environment"])
    result = _engine_command(spec, [*arguments, "--help"], secrets["environment"]).attempt()
    if result.returncode:
        raise _refusal(_without_secrets(result.stdout, secrets), _traits(spec, secrets["environment"]))


def _engine_command(spec: Spec, arguments: list[str], environment: dict[str, str]) -> launch.Command:
    engine, mounts = _entries(spec)[0], [each for each in arguments if each.startswith("/") and Path(each).exists()]
    environment = {**spec["environment"], **environment}
    return launch.command(engine, _engine_manifest(engine), arguments, environment, spec["docker_flags"], mounts)


def _without_secrets(text: str, secrets: Secrets) -> str:
    for secret in [*secrets["keys"], *(value for value in secrets["environment"].values() if len(value) >= 12)]:
        text = text.replace(secret, "****") if secret else text
    return text


def _check(release: Release) -> None:
    """With --help last, the server parses all of its command line, looks for its devices and loads nothing."""
    result = release.command("--help").attempt()
    if result.returncode:
        raise _refusal(release.without_secrets(result.stdout), release.traits())


def _traits(spec: Spec, environment: dict[str, str]) -> list[Trait]:
    kinds, docker = {device.rstrip("0123456789") for device in spec["devices"]}, spec["engine"]["kind"] == "image"
    jetson = "CUDA" in kinds and Path("/etc/nv_tegra_release").exists()
    holds: dict[Trait, object] = {
        "gpu": spec["devices"],
        "nvidia": "CUDA" in kinds,
        "jetson": jetson,
        "amd": kinds & {"ROCm", "Vulkan"} and Path("/sys/module/amdgpu").exists(),
        "docker": docker,
        "jetson_image": jetson and docker,
        "archive": spec["engine"]["kind"] == "archive",
        "existing": spec["engine"]["kind"] == "existing",
        "args": dict(spec["flags"]).keys() - PLANNED_FLAGS,
        "env": environment,
    }
    return [trait for trait, true in holds.items() if true]


def _refusal(output: str, traits: list[Trait]) -> FleetError:
    words = last_lines(re.split(r"\n+usage:", output)[0], 5)
    advice = explain(words, traits) or ("Correct llama_args." if "args" in traits else "The cause is unknown.")
    return FleetError(f"llama-server refuses this command line: {words}\n{advice}")
