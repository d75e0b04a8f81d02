"""The releases that users may run. Today's code must take over their fleets, and keep their public names."""

import tempfile

from lab.common import PROJECT, LabError, cached, sh

# Version -> commit. To add a release, add its line.
COMMITS = {
    "0.1.0": "d3d62aa9b48db5c9f895eca5ba6a2a91fe18aa34",
    "0.2.0": "3c67b3f1fd53bf92aa2715ebb28b6be701358900",
}


def tree(version):
    """A folder that holds the files of a release."""
    commit = COMMITS[version]

    def make(folder):
        _require(version, commit)
        with tempfile.NamedTemporaryFile(suffix=".tar") as archive:
            sh("git", "archive", f"--output={archive.name}", commit, cwd=PROJECT)
            sh("tar", "--extract", "--no-same-owner", f"--file={archive.name}", cwd=folder)

    return cached(f"released/{commit}", make)


def _require(version, commit):
    try:
        sh("git", "cat-file", "-e", f"{commit}^{{commit}}", cwd=PROJECT)
    except LabError:
        shallow = sh("git", "rev-parse", "--is-shallow-repository", cwd=PROJECT) == "true"
        advice = "The clone is shallow. Run `git fetch --unshallow`." if shallow else f"Check COMMITS in {__file__}."
        raise LabError(f"This clone lacks the commit {commit[:7]} of release {version}. {advice}") from None
