"""A stand-in for the Hugging Face Hub, and for the CDN that it redirects to."""

import hashlib
import re
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from urllib.parse import quote, unquote, urlencode, urlsplit

from lab.common import sha256
from lab.web import Handler, parse_range

TOKEN = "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"
PAGE = 2  # entries of a tree listing; so few that every client has to follow the Link header
SIGNATURE = "lab-signature"
WINDOW = 300  # seconds, over which the Hub counts requests

REPOSITORY = r"(?P<name>[^/]+/[^/]+)"
ROUTES = {
    "info": rf"/api/models/{REPOSITORY}(?:/revision/(?P<revision>[^/]+))?",
    "tree": rf"/api/models/{REPOSITORY}/tree/(?P<revision>[^/]+)(?:/(?P<path>.*))?",
    "resolve": rf"/{REPOSITORY}/resolve/(?P<revision>[^/]+)/(?P<path>.+)",
}


@dataclass(frozen=True)
class Blob:
    file: Path
    size: int
    sha256: str
    oid: str  # git's name for the file, or for its LFS pointer
    pointer_size: int  # 0 unless the file is in LFS

    @classmethod
    def of(cls, file):
        size, digest = file.stat().st_size, sha256(file)
        in_lfs = file.suffix in (".gguf", ".safetensors", ".bin")
        pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{digest}\nsize {size}\n"
        content = pointer.encode() if in_lfs else file.read_bytes()
        oid = hashlib.sha1(b"blob %d\0%s" % (len(content), content)).hexdigest()
        return cls(file, size, digest, oid, len(pointer) if in_lfs else 0)


@dataclass
class Repository:
    name: str
    gated: bool
    main: str = ""
    commits: dict = field(default_factory=dict)  # id -> {path: Blob}


class Hub:
    """The repositories. It starts from `folders`, name -> folder; those with "gated" in their name are."""

    def __init__(self, folders):
        self._folders = folders
        self.reset()

    def reset(self):
        self.repositories = {}
        self.blobs = {}
        self.quotas = {}  # "api" or "resolvers" -> requests in a window. A token has twice as many, counted apart
        self.egress_used_up = False
        self.largest_answer = None  # bytes. The real CDN refuses to send hundreds of gigabytes at once
        self.start_window()
        for name, folder in self._folders.items():
            self.publish(name, folder)

    def start_window(self):
        self._window_ends, self._counts = time.monotonic() + WINDOW, Counter()

    def admit(self, bucket, authorized):
        """Count a request. Returns whether it is within its quota, and the headers for a refusal."""
        if bucket not in self.quotas:
            return True, {}
        if time.monotonic() >= self._window_ends:
            self.start_window()
        self._counts[bucket, authorized] += 1
        quota = self.quotas[bucket] * (2 if authorized else 1)
        left = quota - self._counts[bucket, authorized]
        return left >= 0, {
            "RateLimit": f'"{bucket}";r={max(left, 0)};t={int(self._window_ends - time.monotonic())}',
            "RateLimit-Policy": f'"fixed window";"{bucket}";q={quota};w={WINDOW}',
        }

    def publish(self, name, folder):
        """Move main to a new commit that holds the files of the folder. Earlier commits stay."""
        repository = self.repositories.setdefault(name.lower(), Repository(name, gated="gated" in name))
        files = {str(file.relative_to(folder)): Blob.of(file) for file in sorted(folder.rglob("*")) if file.is_file()}
        content = [name, repository.main, [(path, blob.oid) for path, blob in files.items()]]
        commit = hashlib.sha1(repr(content).encode()).hexdigest()
        self.blobs.update({blob.sha256: blob for blob in files.values()})
        repository.commits[commit] = files
        repository.main = commit
        return commit


class HubHandler(Handler):
    """The server has `hub`, `files` (a folder, served at /files/) and `cdn`, which maps a client to the CDN's URL."""

    def respond(self):
        if self.route.startswith("/files/"):
            return self.send_file(self.inside(self.server.files, self.route.removeprefix("/files/")))
        for action, pattern in ROUTES.items():
            # Matched while still quoted, since a revision may hold a slash.
            if found := re.fullmatch(pattern, urlsplit(self.path).path):
                parts = {key: unquote(value) for key, value in found.groupdict().items() if value}
                bucket = "resolvers" if action == "resolve" else "api"
                admitted, headers = self.server.hub.admit(bucket, self.record.authorized)
                if not admitted:
                    return self.send_json({"error": "We had to rate limit you."}, 429, headers)
                return self._open(getattr(self, f"_{action}"), **parts)
        return self.send_json({"error": "Sorry, we can't find the page you are looking for."}, 404)

    def _open(self, action, name, revision="main", path=""):
        repository = self.server.hub.repositories.get(name.lower())
        if repository is None:
            # Without a token, the Hub does not tell a missing repository from a private one.
            if self.record.authorized:
                return self._refuse(404, "RepoNotFound", "Repository not found")
            return self._refuse(401, "RepoNotFound", "Invalid username or password.")
        if name != repository.name:
            return self.reply(307, headers={"Location": self.path.replace(name, repository.name, 1)})
        commit = repository.main if revision == "main" else revision
        if commit not in repository.commits:
            return self._refuse(404, "RevisionNotFound", f"Invalid rev id: {quote(revision)}")
        return action(repository, commit, path)

    def _refuse(self, status, code, message, headers=None):
        self.send_json(
            {"error": message}, status, {"X-Error-Code": code, "X-Error-Message": message, **(headers or {})}
        )

    def _info(self, repository, commit, _path):
        siblings = []
        for path, blob in repository.commits[commit].items():
            sibling = {"rfilename": path}
            if self._flag("blobs"):
                sibling |= {"blobId": blob.oid, "size": blob.size}
                if blob.pointer_size:
                    sibling["lfs"] = {"sha256": blob.sha256, "size": blob.size, "pointerSize": blob.pointer_size}
            siblings.append(sibling)
        gated = "manual" if repository.gated else False
        self.send_json({"id": repository.name, "sha": commit, "private": False, "gated": gated, "siblings": siblings})

    def _tree(self, repository, commit, path):
        files = repository.commits[commit]
        folders = {str(parent) for file in files for parent in PurePosixPath(file).parents[:-1]}
        folder = PurePosixPath(path)
        if path and str(folder) not in folders:
            return self._refuse(404, "EntryNotFound", f"{quote(path)} does not exist on {commit}")
        depth = None if self._flag("recursive") else 1
        names = [name for name in [*sorted(folders), *files] if folder in PurePosixPath(name).parents[:depth]]

        start = int(self.query.get("cursor", 0))
        headers = {}
        if start + PAGE < len(names):
            query = urlencode({**self.query, "cursor": start + PAGE})
            headers["Link"] = f'<http://{self.headers["Host"]}{urlsplit(self.path).path}?{query}>; rel="next"'
        return self.send_json([_entry(name, files.get(name)) for name in names[start : start + PAGE]], headers=headers)

    def _resolve(self, repository, commit, path):
        if repository.gated and self.headers["Authorization"] != f"Bearer {TOKEN}":
            message = f"Access to model {repository.name} is restricted. You must have access to it."
            return self._refuse(403 if self.record.authorized else 401, "GatedRepo", message)
        if self.server.hub.egress_used_up:
            return self._refuse(402, "EgressLimitReached", "You have reached your egress allowance.")
        headers = {"X-Repo-Commit": commit}
        blob = repository.commits[commit].get(path)
        if blob is None:
            return self._refuse(404, "EntryNotFound", "Entry not found", headers)
        if not blob.pointer_size:
            return self.send_file(blob.file, {**headers, "ETag": f'"{blob.oid}"'})
        location = f"{self.server.cdn(self.record.client)}/{blob.sha256}/{quote(path)}?Signature={SIGNATURE}"
        headers |= {"X-Linked-Etag": f'"{blob.sha256}"', "X-Linked-Size": blob.size, "Location": location}
        return self.reply(302, headers=headers)

    def _flag(self, name):
        return self.query.get(name, "").lower() in {"true", "1"}


def _entry(path, blob):
    if blob is None:
        return {"type": "directory", "oid": hashlib.sha1(path.encode()).hexdigest(), "size": 0, "path": path}
    entry = {"type": "file", "oid": blob.oid, "size": blob.size, "path": path}
    if blob.pointer_size:
        entry["lfs"] = {"oid": blob.sha256, "size": blob.size, "pointerSize": blob.pointer_size}
    return entry


class CdnHandler(Handler):
    """Serves /SHA256/PATH to whoever has the signature. The server has `hub`."""

    def respond(self):
        blob = self.server.hub.blobs.get(self.route.split("/")[1])
        if blob is None or self.query.get("Signature") != SIGNATURE:
            return self.reply(403)
        start, stop = parse_range(self.headers["Range"], blob.size) or (0, blob.size)
        if self.command == "GET" and stop - start > (self.server.hub.largest_answer or blob.size):
            return self.reply(400, b"<h1>400</h1>", {"Content-Type": "text/html"})
        return self.send_file(blob.file, {"ETag": f'"{blob.sha256}"'})
