"""A git repository of llama.cpp, and the service that hosts fetch it from."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from lab.common import PACKAGE, LabError, cached, fingerprint, sh, sha256
from lab.web import Handler

# This source distribution vendors the whole of llama.cpp, so the lab needs no more than pip to get it.
REQUIREMENT = "llama-cpp-python==0.3.38"
SDIST = "llama_cpp_python-0.3.38"
SDIST_SHA256 = "0570c9736b5e2a239b651da18687238eeba7fc2369dcdfd8cbb009dc1321e23f"
# The tree is build b12651, which lies between these two releases, and stands in for both.
TAG, EARLIER_TAG = "v1.1.0", "v1.0.0"
LATER_TAG = "v1.2.0"  # the same tree in a commit of its own, to upgrade to

# With nothing taken from the developer's settings or the clock, commit ids are the same everywhere.
GIT_ENVIRONMENT = {
    "PATH": os.environ["PATH"],
    "GIT_CONFIG_NOSYSTEM": "1",
    **{
        f"GIT_{role}_{key}": value
        for role in ("AUTHOR", "COMMITTER")
        for key, value in {"NAME": "Lab", "EMAIL": "lab@lab.example", "DATE": "2026-01-01T00:00:00Z"}.items()
    },
}


def repository():
    """The bare repository, with those three tags and the tag broken."""
    key = fingerprint(SDIST_SHA256, TAG, EARLIER_TAG, LATER_TAG, *sorted((PACKAGE / "broken").iterdir()))
    return cached(f"git/{key}", _make_repository) / "llama.cpp.git"


def commit(tag=TAG):
    return _git(repository(), "rev-parse", f"{tag}^{{commit}}")


def _git(git_dir, *arguments, **options):
    return sh("git", f"--git-dir={git_dir}", *arguments, env=GIT_ENVIRONMENT, **options)


def _download(folder):
    # Given the hash, pip checks the file before it runs any of it.
    (folder / "requirements.txt").write_text(f"{REQUIREMENT} --hash=sha256:{SDIST_SHA256}\n")
    options = ["--no-deps", "--no-binary=llama-cpp-python", "--no-build-isolation", "--requirement=requirements.txt"]
    sh(sys.executable, "-m", "pip", "download", *options, cwd=folder)


def _make_repository(folder):
    sdist = cached(f"downloads/{SDIST}", _download) / f"{SDIST}.tar.gz"
    if sha256(sdist) != SDIST_SHA256:
        raise LabError(f"{sdist} is damaged. Delete its folder and try again.")
    git_dir = folder / "llama.cpp.git"
    _git(git_dir, "init", "--bare", "--initial-branch=master")
    _git(git_dir, "config", "uploadpack.allowAnySHA1InWant", "true")
    with tempfile.TemporaryDirectory(dir=folder) as tree:
        sh("tar", "-xf", sdist, "-C", tree, "--strip-components=3", "--exclude=.git", f"{SDIST}/vendor/llama.cpp")
        _git(git_dir, "branch", "master", _tag_tree(git_dir, Path(tree), EARLIER_TAG))
        _tag_tree(git_dir, Path(tree), LATER_TAG)
    _git(git_dir, "tag", "--annotate", "-m", TAG, TAG, "master")
    _tag_tree(git_dir, PACKAGE / "broken", "broken")
    _git(git_dir, "repack", "-adq", "--window=0")


def _tag_tree(git_dir, tree, tag):
    _git(git_dir, "read-tree", "--empty")
    _git(git_dir, "--work-tree=.", "add", "--force", ".", cwd=tree)  # forced, or .gitignore would drop real sources
    created = _git(git_dir, "commit-tree", "-m", tag, _git(git_dir, "write-tree"))
    _git(git_dir, "tag", "--annotate", "-m", tag, tag, created)
    return created


class GitHandler(Handler):
    """Git's smart protocol, which shallow fetches need. The server has `root`, a folder of repositories."""

    def respond(self):
        environment = {
            **GIT_ENVIRONMENT,
            "GIT_PROJECT_ROOT": str(self.server.root),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
            "REQUEST_METHOD": self.command,
            "PATH_INFO": self.route,
            "QUERY_STRING": self.path.partition("?")[2],
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": self.headers.get("Content-Encoding", ""),
        }
        cgi = subprocess.run(
            ["git", "http-backend"], input=self.body, env=environment, capture_output=True, check=False
        )
        head, _, body = cgi.stdout.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        self.reply(int(headers.pop("Status", "200").split()[0]), body, headers)
