"""What the lab's real registry does not show: tokens, an index of architectures, and bytes that are wrong."""

import hashlib
import json
import tarfile

import pytest

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base.errors import FleetError
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._transfer import download
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._transfer.registry import Registry
from lab.traffic import Traffic
from lab.web import Handler, Server


class TokenRegistry(Handler):
    def respond(self):
        token = self.server.stored.get("token", b"first").decode()
        if self.route == "/token":
            return self.send_json({"token": token} if self.query["scope"] == "repository:org/llama:pull" else {})
        if self.headers["Authorization"] != f"Bearer {token}":
            challenge = f'Bearer realm="http://{self.headers["Host"]}/token",service="lab"'
            return self.reply(401, headers={"WWW-Authenticate": challenge})
        body = self.server.stored.get(self.route.rpartition("/")[2])
        if token == "expiring" and body.startswith(b"<layer"):
            self.server.stored["token"], self.close_connection = b"second", True
            return self.wfile.write(f"HTTP/1.1 200 OK\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body[:5])
        return self.reply(404) if body is None else self.reply(200, body)


@pytest.fixture
def registry():
    stored = {"": b"{}"}

    def put(content, **more):
        body = content if isinstance(content, bytes) else json.dumps(content).encode()
        stored[digest := f"sha256:{hashlib.sha256(body).hexdigest()}"] = body
        return {"digest": digest, "size": len(body), **more}

    images = [
        put(
            {"config": put({"architecture": name}), "layers": [put(f"<layer for {name}>".encode())]},
            platform={"os": "linux", "architecture": name},
        )
        for name in ("amd64", "arm64")
    ]
    digest = put({"manifests": images})["digest"]
    stored["server"] = stored[digest]
    with Server("registry", ("127.0.0.1", 0), TokenRegistry, Traffic(), stored=stored) as server:
        yield server.url.removeprefix("http://"), digest, stored


def test_the_image_of_one_architecture_is_saved(registry, tmp_path):
    host, digest, _stored = registry
    image, archive = Registry(f"{host}/org/llama:server"), tmp_path / "image.tar"
    assert image.digest() == digest
    assert not image.save(digest, "riscv64", archive, print, 0)
    assert image.save(digest, "arm64", archive, print, 0)
    with tarfile.open(archive) as tar:
        (listed,) = json.load(tar.extractfile("manifest.json"))
        assert tar.extractfile(listed["Layers"][0]).read() == b"<layer for arm64>"
    assert list(tmp_path.iterdir()) == [archive]


def test_a_layer_goes_on_with_a_new_token_after_a_dropped_connection(registry, tmp_path, monkeypatch):
    host, digest, stored = registry
    monkeypatch.setattr(download, "RETRY_DELAYS", (0, 0))
    stored["token"] = b"expiring"
    assert Registry(f"{host}/org/llama").save(digest, "arm64", tmp_path / "image.tar", print, 0)
    assert stored["token"] == b"second"


@pytest.mark.parametrize("name", ["org/llama:none", "org/private:server"])
def test_a_missing_or_private_image_is_named(registry, name):
    with pytest.raises(FleetError, match=f"Cannot read .*{name}.*llama_image"):
        Registry(f"{registry[0]}/{name}").digest()


@pytest.mark.parametrize("part", [b"manifests", b"<layer"])
def test_other_bytes_than_the_digest_names_are_refused(registry, tmp_path, part):
    host, digest, stored = registry
    stored.update({name: body.replace(part, part.upper()) for name, body in stored.items()})
    with pytest.raises(FleetError, match=r"another manifest|has SHA-256"):
        Registry(f"{host}/org/llama").save(digest, "amd64", tmp_path / "image.tar", print, 0)
