"""Get llama.cpp's source: from git, or from a tar archive."""

from __future__ import annotations

import difflib
import os
import re
import subprocess
from pathlib import Path

from .._base import files
from .._base.errors import FleetError, OtherBytesError, OutOfReachError
from .._base.proxies import spelled_out
from .._contracts.model import is_path, require_file
from .._contracts.recipe import SourceRecipe, handed_source, without_logins
from .._system.process import attempt, last_lines
from .._transfer.archive import unpack


def obtain(recipe: SourceRecipe, url: str, revision: str, cache: Path, source: Path) -> str | None:
    """Make the folder `source`, and return its commit if it has one. `revision` may be an archive's sha256: too."""
    packed = handed_source(recipe, cache)
    try:
        if revision.startswith("sha256:"):
            require_file(archive := str(packed) if packed.exists() else url, "llama_source_url")
            if f"sha256:{files.checksum_of(Path(archive))}" != revision:
                raise OtherBytesError(f"{url} does not have the checksum {revision}.")
        commit = unpack_source(packed, source) if packed.exists() else check_out(url, revision, source)
    finally:
        files.remove(packed)
    if re.fullmatch("[0-9a-f]{40}", revision) and commit not in (revision, None):
        raise OtherBytesError(f"{without_logins(url)} holds the commit {commit}, not {revision}.")
    return commit


def check_out(url: str, version: str, source: Path) -> str | None:
    """Make the folder `source`, and return its commit if it has one."""
    if is_path(url):
        require_file(url, "llama_source_url")
        if Path(url).is_file():
            return unpack_source(Path(url), source)
    environment = {
        **spelled_out(os.environ, [url]),
        "GIT_TERMINAL_PROMPT": "0",
        "GIT_HTTP_LOW_SPEED_LIMIT": "1000",
        "GIT_HTTP_LOW_SPEED_TIME": "60",
    }

    def git(*arguments: str) -> subprocess.CompletedProcess[str]:
        return attempt(["git", "-C", str(source), *arguments], 3600, environment)

    source.mkdir()
    git("init", "--quiet")
    git("remote", "add", "--", "origin", url)
    fetched, revision = git("fetch", "--quiet", "--depth=1", "origin", version), "FETCH_HEAD"
    if fetched.returncode and re.fullmatch(r"[0-9a-f]{7,39}", version):
        # Only a full commit id can be fetched by name.
        fetched, revision = git("fetch", "--quiet", "--filter=blob:none", "origin"), version
    if not fetched.returncode and not (fetched := git("checkout", "--quiet", "--detach", revision)).returncode:
        git("remote", "remove", "origin")  # its address may hold a password
        files.remove(source / ".git/FETCH_HEAD")
        return _commit(source)

    shown, cause = without_logins(url), last_lines(without_logins(fetched.stdout), 5)
    failure = f"Cannot fetch llama.cpp from {shown}: {cause}\nCheck llama_source_url and the network."
    if re.search(r"from proxy|CONNECT tunnel failed|SOCKS|returned error: 407", cause):
        raise OutOfReachError(
            f"The proxy refuses to fetch llama.cpp from {shown}: {cause}\n"
            "Check http_proxy and https_proxy, have the proxy allow this host, or add the host to no_proxy."
        )
    if re.search(r"Could not resolve|Failed to connect|Connection timed out|Network is unreachable", cause):
        raise OutOfReachError(failure)
    listed = git("ls-remote", "--tags", "--refs", "origin")
    tags = re.findall(r"refs/tags/(\S+)", listed.stdout)
    if listed.returncode or version in tags:
        raise FleetError(failure)
    nearest = ", ".join(difflib.get_close_matches(version, tags, n=5, cutoff=0)) or "none"
    raise OtherBytesError(f"{shown} has no tag or commit {version}. Correct llama_version. Similar tags: {nearest}.")


def unpack_source(archive: Path, source: Path) -> str | None:
    unpacked = source.with_name(f"{source.name}.unpacked")
    unpacked.mkdir()
    unpack(archive, unpacked, "llama_source_url")
    projects = [*unpacked.glob("CMakeLists.txt"), *unpacked.glob("*/CMakeLists.txt")]
    if not projects:
        raise FleetError("The archive holds no CMakeLists.txt. Set llama_source_url to llama.cpp's source.")
    projects[0].parent.rename(source)
    return _commit(source)


def _commit(source: Path) -> str | None:
    found = attempt(["git", f"--git-dir={source}/.git", "rev-parse", "HEAD"])
    return None if found.returncode else found.stdout.strip()
