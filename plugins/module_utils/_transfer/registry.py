"""Reads a public image from a container registry, for a controller that has no Docker."""

from __future__ import annotations

import hashlib
import io
import ipaddress
import json
import re
import tarfile
from contextlib import closing
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from .._base import files, http
from .._base.errors import FleetError
from .._base.sizes import MIB
from .._contracts.jobs import Report
from .._contracts.recipe import loaded_tag, repository_of
from .._system.jobs import transfer_reporter
from .download import fetch

_MANIFESTS = (
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
)
MAX_MANIFEST = 4 * MIB


class Registry:
    def __init__(self, image: str) -> None:
        self._image, name = image, repository_of(image)
        host, _slash, path = name.partition("/")
        if not path or not re.search(r"[.:]|^localhost$", host):
            host, path = "docker.io", name
        if host == "docker.io":
            host, path = "registry-1.docker.io", path if "/" in path else f"library/{path}"
        self._host, self._path = host, path
        self._reference = image.partition("@")[2] or image[len(name) + 1 :] or "latest"
        self._base = ""

    def digest(self) -> str:
        """What the image's tag stands for now."""
        return self._manifest(self._reference)[0]

    def save(self, digest: str, architecture: str, archive: Path, report: Report, rate: int) -> bool:
        """Write the archive that `docker load` takes, or return False if the image is not for this architecture."""
        manifest = self._manifest(digest)[1]
        parts = archive.with_name(f"{archive.name}.parts")
        try:
            if "manifests" in manifest:
                wanted = {"os": "linux", "architecture": architecture}.items()
                fitting = [x["digest"] for x in manifest["manifests"] if wanted <= x.get("platform", {}).items()]
                if not fitting:
                    return False
                manifest = self._manifest(fitting[0])[1]
            config = self._blob(manifest["config"], parts, report, rate)
            if json.loads(config.read_bytes())["architecture"] != architecture:
                files.remove(parts)
                return False
            layers = [self._blob(each, parts, report, rate) for each in manifest["layers"]]
        except (LookupError, TypeError, ValueError, AttributeError):
            raise FleetError(f"The registry describes {self._image} in a way that is not known.") from None
        _pack(archive, loaded_tag(digest), config, layers)
        files.remove(parts)
        return True

    def _blob(self, described: dict[str, Any], folder: Path, report: Report, rate: int) -> Path:
        checksum: str = re.findall(r"^sha256:([0-9a-f]{64})$", described["digest"])[0]
        fetch(
            f"{self._base}/{self._path}/blobs/sha256:{checksum}",
            folder / checksum,
            size=described["size"],
            sha256=checksum,
            token=self._token,  # one lasts for minutes only, and a layer can take longer
            progress=transfer_reporter(report, f"the layer {checksum[:12]} of {self._image}"),
            gguf=False,
            rate=rate,
            setting="llama_image",
        )
        return folder / checksum

    def _manifest(self, reference: str) -> tuple[str, Any]:
        token = self._token()
        body = self._read(f"{self._base}/{self._path}/manifests/{reference}", token, {"Accept": ", ".join(_MANIFESTS)})
        digest = f"sha256:{hashlib.sha256(body).hexdigest()}"
        if reference.startswith("sha256:") and digest != reference:
            raise FleetError(f"{self._host} sent another manifest than {reference}. Check llama_image.")
        return digest, self._json(body)

    def _token(self) -> str | None:
        """Most registries want a token even for a public image, and give one to anybody."""
        try:
            self._connect()
        except http.RefusedError as error:
            asked = dict(re.findall(r'(\w+)="([^"]*)"', error.challenge))
            if not error.challenge.lower().startswith("bearer") or "realm" not in asked:
                raise self._refusal(error) from None
            query = urlencode({"service": asked.get("service", ""), "scope": f"repository:{self._path}:pull"})
            answer = self._json(self._read(f"{asked['realm']}?{query}", None, {}))
            return str(answer.get("token") or answer.get("access_token"))
        return None

    def _connect(self) -> None:
        self._base = self._base or f"https://{self._host}/v2"
        try:
            http.get(f"{self._base}/").close()
        except http.TransientError:
            if self._base.startswith("http:") or not _is_private(self._host):
                raise
            self._base = f"http://{self._host}/v2"
            http.get(f"{self._base}/").close()

    def _read(self, url: str, token: str | None, headers: dict[str, str]) -> bytes:
        def ask() -> bytes:
            with closing(http.get(url, token, headers)) as response:
                return response.read(MAX_MANIFEST)

        try:
            return http.retried(ask)
        except http.RefusedError as error:
            raise self._refusal(error) from None

    def _json(self, body: bytes) -> dict[str, Any]:
        try:
            return dict(json.loads(body))
        except (ValueError, TypeError):
            raise FleetError(f"{self._host} does not answer as a registry does. Check llama_image.") from None

    def _refusal(self, error: FleetError) -> FleetError:
        return FleetError(f"Cannot read {self._image}: {error} Check llama_image. It must not need a login.")


def _is_private(host: str) -> bool:
    """Only there may a registry do without TLS."""
    name = re.sub(r":\d+$", "", host).strip("[]")
    try:
        return ipaddress.ip_address(name).is_private
    except ValueError:
        return name == "localhost"


def _pack(archive: Path, tag: str, config: Path, layers: list[Path]) -> None:
    listing = json.dumps([{"Config": config.name, "RepoTags": [tag], "Layers": [x.name for x in layers]}]).encode()
    with tarfile.open(archive, "w") as tar:
        for path in dict.fromkeys([config, *layers]):
            with path.open("rb") as content:
                tar.addfile(_member(path.name, path.stat().st_size), content)
        tar.addfile(_member("manifest.json", len(listing)), io.BytesIO(listing))


def _member(name: str, size: int) -> tarfile.TarInfo:
    member = tarfile.TarInfo(name)
    member.size = size
    return member
