"""A client for the few routes of the Hugging Face Hub that we need."""

from __future__ import annotations

import difflib
import json
import re
from contextlib import closing, contextmanager
from typing import Any, Iterator, NamedTuple
from urllib.parse import quote, urlsplit

from .._base import http
from .._base.errors import FleetError
from .._base.sizes import MIB
from .._base.urls import is_http_url, redact
from .._contracts.model import DEFAULT_REVISION
from .._gguf.names import listing

MAX_PAGES = 100
MAX_PAGE_BYTES = 16 * MIB


class HubFile(NamedTuple):
    size: int
    sha256: str | None  # the Hub has one for large files only, and may hide it in a gated repository


def file_url(endpoint: str, repo: str, commit: str, path: str) -> str:
    return f"{endpoint.rstrip('/')}/{repo}/resolve/{commit}/{quote(path)}"


class Hub:
    def __init__(self, endpoint: str, token: str | None) -> None:
        if not is_http_url(endpoint):
            raise FleetError("llama_hf_endpoint is not an http(s) URL. Write it like https://huggingface.co.")
        self.endpoint = endpoint.rstrip("/")
        self.token = token

    def commit(self, repo: str, revision: str) -> str:
        """The commit that a branch, tag or commit stands for now."""
        try:
            info, _following = self._api(f"/{repo}/revision/{quote(revision, safe='')}")
        except http.RefusedError as error:
            raise self._not_found(repo, revision, error) from None
        commit = info.get("sha") if isinstance(info, dict) else None
        if not isinstance(commit, str) or not re.fullmatch(r"[0-9a-f]{40}", commit):
            raise self._not_a_hub()
        return commit

    def files(self, repo: str, commit: str) -> dict[str, HubFile]:
        files: dict[str, HubFile] = {}
        query = "recursive=true"
        for _page in range(MAX_PAGES):
            try:
                entries, query = self._api(f"/{repo}/tree/{commit}?{query}")
                files.update((str(entry["path"]), _hub_file(entry)) for entry in entries if entry["type"] == "file")
            except http.RefusedError as error:
                raise self.refusal(repo, error) from None
            except (AttributeError, KeyError, TypeError, ValueError):
                raise self._not_a_hub() from None
            if not query:
                return files
        raise FleetError(f"The list of files in {repo} is longer than {MAX_PAGES} pages. Use a smaller repository.")

    @contextmanager
    def explaining(self, repo: str) -> Iterator[None]:
        """For requests to the files of a repository."""
        try:
            yield
        except http.RefusedError as error:
            raise self.refusal(repo, error) from None
        except http.RateLimitError as error:
            raise self.rate_limited(error) from None

    def refusal(self, repo: str, error: http.RefusedError) -> FleetError:
        """Explains a refusal from a repository that is known to exist."""
        if error.status not in (401, 403):
            return FleetError(f"{error} Check llama_hf_endpoint.")
        fix = "check that llama_hf_token is valid and may read it" if self.token else "set llama_hf_token"
        return FleetError(
            f"{repo} is gated or private (HTTP {error.status}). "
            f"Get access at {redact(self.endpoint)}/{repo}, and {fix}.{error.doubt}"
        )

    def rate_limited(self, error: http.RateLimitError) -> FleetError:
        return FleetError(f"{error} Run again later. {http.rate_limit_advice(self.token)}")

    def _api(self, route: str) -> tuple[Any, str]:
        """The answer, and the query for its next page if there is one."""

        def ask() -> tuple[bytes, str]:
            with closing(http.get(f"{self.endpoint}/api/models{route}", self.token)) as response:
                return response.read(MAX_PAGE_BYTES), response.headers.get("Link", "")

        try:
            body, links = http.retried(ask)
            # Only the link's query is used: mirrors pass on links to the Hub itself, where the token must not go.
            following = re.search(r'<([^>]*)>\s*;\s*rel="?next', links)
            return json.loads(body), urlsplit(following[1]).query if following else ""
        except http.RateLimitError as error:
            raise self.rate_limited(error) from None
        except http.TransientError as error:
            raise error.reworded(
                f"{error} If the Hub remains unreachable, set llama_hf_endpoint to a mirror."
            ) from None
        except (ValueError, RecursionError):
            raise self._not_a_hub() from None

    def _not_a_hub(self) -> FleetError:
        return FleetError(
            f"{redact(self.endpoint)} does not answer as a Hugging Face Hub does. "
            "Check llama_hf_endpoint, and whether a proxy or a login page answers instead."
        )

    def _not_found(self, repo: str, revision: str, error: http.RefusedError) -> FleetError:
        if error.hub_code == "GatedRepo" or error.status not in (401, 403, 404):
            return self.refusal(repo, error)
        if error.hub_code == "RevisionNotFound" or (error.status == 404 and self._exists(repo, revision)):
            known = self._revisions(repo)
            return FleetError(
                f"{repo} has no revision {revision}. "
                + (f"Name one of these: {listing(known)}." if known else "Name a branch, a tag or a commit.")
            )
        # The Hub does not tell an unauthorized client whether a repository is private or missing.
        nearest, owner = self._nearest(repo), repo.partition("/")[0]
        return FleetError(
            f"{redact(self.endpoint)} has no repository {repo}, or it is private (HTTP {error.status}). "
            + (f"If {owner} is a mirror, move it to llama_hf_endpoint. " if "." in owner else "")
            + (f"Similar repositories: {listing(nearest)}. " if nearest else "")
            + "Check the name; for a private repository, "
            + ("check that llama_hf_token is valid and may read it." if self.token else "set llama_hf_token.")
            + error.doubt
        )

    def _exists(self, repo: str, missing_revision: str) -> bool:
        """For mirrors, which do not say what it was that they did not find."""
        return missing_revision != DEFAULT_REVISION and bool(self._hint(f"/{repo}/revision/{DEFAULT_REVISION}"))

    def _revisions(self, repo: str) -> list[str]:
        refs = self._hint(f"/{repo}/refs")
        return (
            _column(refs.get("branches"), "name") + _column(refs.get("tags"), "name") if isinstance(refs, dict) else []
        )

    def _nearest(self, repo: str) -> list[str]:
        owner, _slash, name = repo.partition("/")
        # Large publishers have thousands of repositories, so ask first for those that share the first word.
        for search in (re.split(r"[-_.]", name)[0], ""):
            found = _column(self._hint(f"?author={quote(owner)}&search={quote(search)}&limit=1000"), "id")
            by_name = {other.partition("/")[2].lower(): other for other in found if other != repo}
            if nearest := difflib.get_close_matches(name.lower(), by_name, n=5, cutoff=0.4):
                return [by_name[match] for match in nearest]
        return []

    def _hint(self, route: str) -> Any:
        """A lookup that only improves a message, and so may fail."""
        try:
            return self._api(route)[0]
        except FleetError:
            return None


def _column(rows: Any, key: str) -> list[str]:
    return [str(row[key]) for row in rows if isinstance(row, dict) and key in row] if isinstance(rows, list) else []


def _hub_file(entry: dict[str, Any]) -> HubFile:
    large = entry.get("lfs") or {}
    checksum = large.get("oid", "")
    return HubFile(
        int(large.get("size") or entry["size"]), checksum if re.fullmatch(r"[0-9a-f]{64}", checksum) else None
    )
