"""A release is a folder with all that one server needs. Its name derives from its spec and its secrets."""

from __future__ import annotations

import json
import os
from pathlib import Path

from .._base import files, store
from .._base.errors import FleetError
from .._base.layout import CACHE, DataDir
from .._base.urls import host_in_url
from .._contracts.recipe import EngineDetails, engine_details, engine_name
from .._contracts.spec import (
    LOAD_MODE,
    RELEASE_FORMAT,
    Model,
    ReleaseManifest,
    Secrets,
    ServerSpec,
    Spec,
    is_router,
    models_of,
    read_spec,
    serves_alike,
    stored_files,
)
from .._engines.existing import fingerprint, worker_of
from .._migration import format_1
from .._server.client import Server
from .._system import launch
from . import own_paths

# Any client with a key may ask a router to download a model. This one finds no hub, and no cache to list.
_NO_DOWNLOADS = {"MODEL_ENDPOINT": "http://127.0.0.1:1/", "LLAMA_CACHE": "/nonexistent"}


class Release:
    def __init__(self, path: Path, manifest: ReleaseManifest) -> None:
        self.path = path
        self.name = path.name
        self.manifest = manifest
        self.spec = read_spec(manifest["spec"])
        self.engine, self.models = entries_of(self.spec)
        self.served = models_of(self.spec)
        self.agent_link = path / "agent"  # to the agent that has started it, which is no part of its name

    @staticmethod
    def at(path: Path) -> Release | None:
        """The release in a folder, or behind a link."""
        path = files.target_of(path) or path
        manifest = store.manifest(path, RELEASE_FORMAT)
        return Release(path, format_1.read_release(manifest)) if manifest else None

    @property
    def server_spec(self) -> ServerSpec:
        if self.spec["kind"] == "worker":
            raise TypeError(f"{self.path} is the release of a worker.")
        return self.spec

    @property
    def is_behind_gateway(self) -> bool:
        return self.spec["kind"] != "worker" and self.spec["gated"]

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
        url = f"{'https' if self.server_spec['tls'] else 'http'}://{host_in_url(host)}:{self.spec['port']}"
        # The certificate names the node as clients know it, not as it is reached from here.
        return Server(url, next(iter(self.secrets()["keys"]), None), validate_certs=False)

    def model_path(self, model: Model) -> str:
        return str(self.path / model["folder"] / "model" / model["files"][0]["name"])

    def runs_as(self, other: Release) -> bool:
        """Whether the two differ in nothing but keys, certificates and being behind a gateway."""
        return serves_alike(self.spec, other.spec) and self.secrets()["environment"] == other.secrets()["environment"]

    def has_lost_its_engine(self) -> bool:
        """An executable of the user's own that runs in place is gone once they have rebuilt it."""
        recipe = self.spec["engine"]
        if recipe["kind"] != "existing" or not engine_details(self.engine).get("executable", "").startswith("/"):
            return False
        return fingerprint(recipe["path"]) != recipe["fingerprint"]

    def editions(self) -> list[str | None]:
        manifests = [store.manifest(self.path, RELEASE_FORMAT), *map(store.manifest, [self.engine, *self.models])]
        return [manifest["edition"] if manifest else None for manifest in manifests]

    def command(
        self, arguments: list[str] | None = None, container: str | None = None, key: str = ""
    ) -> launch.Command:
        """With its own arguments and keys, unless others are given."""
        arguments, secrets = arguments or self.manifest["arguments"], self.secrets()
        words = [*arguments, *(value for model in self.served for _flag, value in model["flags"])]
        own_files = [x for x in words if isinstance(x, str) and x.startswith("/") and not x.startswith(str(self.path))]
        environment = {**self.spec["environment"], **secrets["environment"]}
        if is_router(self.spec):
            # A router does not pass --api-key-file on to the servers that it starts. The variable is a CSV record.
            keys = ",".join('"{}"'.format(key.replace('"', '""')) for key in secrets["keys"])
            environment.update({**_NO_DOWNLOADS, **({"LLAMA_API_KEY": keys} if keys else {})})
        docker_flags = [] if self.spec["kind"] == "worker" else self.spec["docker_flags"]
        if self._locks_memory(environment):  # the unit's LimitMEMLOCK does not reach a container
            docker_flags = [*docker_flags, "--ulimit=memlock=-1"]
        own_files += own_paths.read_by(self.spec, environment)
        if own_paths.written_by(self.spec, environment, self._cache):
            docker_flags = [*docker_flags, launch.mount(str(self._cache))]
            own_files = [path for path in own_files if not f"{path}/".startswith(f"{self._cache}/")]
        return launch.command(
            self.engine,
            self._program(),
            arguments,
            {**environment, "LLAMA_API_KEY": key} if key else environment,
            [*docker_flags, *([f"--name={container}"] if container else [])],
            [*map(str, [self.path, *self.models]), *filter(os.path.exists, own_files)],
        )

    def make_folders(self) -> None:
        """Those that its flags tell the server to write in."""
        own_paths.make_folders(own_paths.written_by(self.spec, self.secrets()["environment"], self._cache), self._cache)

    def _locks_memory(self, environment: dict[str, str]) -> bool:
        flags = [flag for model in self.served for flag in model["flags"]]
        modes = [environment.get("LLAMA_ARG_LOAD_MODE"), *(value for flag, value in flags if flag in LOAD_MODE)]
        return "--mlock" in dict(flags) or "LLAMA_ARG_MLOCK" in environment or "mlock" in str(modes)

    @property
    def _cache(self) -> Path:
        return CACHE / self.path.parent.parent.name  # instances/NAME/releases/ID

    def _program(self) -> EngineDetails:
        manifest = engine_manifest(self.engine)
        return {**manifest, "executable": str(worker_of(self.engine))} if self.spec["kind"] == "worker" else manifest

    def without_model(self, port: int, key: str, container: str) -> launch.Command:
        """Its engine on loopback, where it serves only its chat page."""
        given = {**self.spec["environment"], **self.secrets()["environment"]}
        environment = {name: value for name, value in given.items() if not name.startswith("LLAMA_")}
        return launch.command(
            self.engine,
            engine_manifest(self.engine),
            ["--host", "127.0.0.1", "--port", str(port)],
            {**environment, "LLAMA_API_KEY": key},
            [*self.server_spec["docker_flags"], f"--name={container}"],
        )

    def command_line(self) -> list[str]:
        """For people to read: the server's own arguments, without Docker's around them."""
        program = self._program().get("executable") if engine_details(self.engine) else None
        return [str(self.engine / program) if program else "llama-server", *self.manifest["arguments"]]

    def without_secrets(self, text: str) -> str:
        return without_secrets(text, self.secrets())


def entries_of(spec: Spec) -> tuple[Path, list[Path]]:
    data = DataDir(spec["data_dir"])
    models = [data.models / str(file["sha256"]) for file in stored_files(spec)]
    return data.engines / engine_name(spec["engine"]), models


def engine_manifest(engine: Path) -> EngineDetails:
    manifest = engine_details(engine)
    if not manifest:
        raise FleetError(f"The engine {engine} is missing. Run site.yml: it restores engines.")
    return manifest


def without_secrets(text: str, secrets: Secrets) -> str:
    for secret in [*secrets["keys"], *(value for value in secrets["environment"].values() if len(value) >= 12)]:
        text = text.replace(secret, "****") if secret else text
    return text
