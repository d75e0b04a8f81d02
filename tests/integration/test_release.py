"""What is published, checked on a built and on an installed copy."""

import json
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from lab import release, tools
from lab.common import CACHE, PROJECT, sh

LEFT_BY_USE = [
    "credentials/api_key",
    "inventories/spark/credentials/api_key",
    "output/openai.env",
    "inventories/spark/output/openai.env",
    "plugins/action/__pycache__/a.pyc",
    ".mypy_cache/a",
    "collections/ansible_collections/awx/awx/README.md",
]
# ansible-test fetches its script for installing pip from a server of its own, unless it finds one in its cache.
GET_PIP = """
import subprocess, sys
subprocess.run([sys.executable, "-m", "ensurepip"], check=True)
pins = [word for word in sys.argv[1:] if "==" in word]
subprocess.run([sys.executable, "-m", "pip", "install", "--quiet", *pins], check=True)
"""
ROLES = sorted(path.name for path in (PROJECT / "roles").iterdir() if not path.name.startswith("_"))


@pytest.fixture(scope="module")
def tarball(tmp_path_factory):
    checkout = release.copy_of_checkout(tmp_path_factory.mktemp("checkout"))
    for name in LEFT_BY_USE:
        (checkout / name).parent.mkdir(parents=True, exist_ok=True)
        (checkout / name).write_text("secret")
    return release.build(checkout)


@pytest.fixture(scope="module")
def installed(tarball, tmp_path_factory):
    return release.install(tarball, tmp_path_factory.mktemp("installed"))


def test_the_tarball_holds_no_lab_cache_or_credential(tarball):
    with tarfile.open(tarball) as packed:
        names = set(packed.getnames())
    assert not names & set(LEFT_BY_USE)
    assert {name.partition("/")[0] for name in names if not name.endswith(".yml")} == {
        *(".ansible-lint-ignore", "CHANGELOG.md", "FILES.json", "LICENSE", "MANIFEST.json", "README.md", "jetsons.ini"),
        *("docs", "examples", "inventories", "meta", "playbooks", "plugins", "roles"),
    }


def documented(installed, *arguments):
    environment = {**os.environ, "ANSIBLE_COLLECTIONS_PATH": str(installed.parents[2])}
    return json.loads(sh("ansible-doc", "--json", *arguments, cwd=installed, env=environment, stdin=subprocess.DEVNULL))


def test_ansible_doc_is_complete_for_the_public_modules(installed):
    public = [name for name in documented(installed, "--list", "llamafleet.llamacpp") if "._" not in name]
    assert public == [f"llamafleet.llamacpp.{name}" for name in ("gguf_info", "node_facts", "probe")]
    for module in documented(installed, *public).values():
        assert module["examples"].strip()
        assert module["doc"]["attributes"]["check_mode"]
        described = [*module["doc"].get("options", {}).values(), *module["return"].values()]
        assert all(each["description"] and each["type"] for each in described)


def test_ansible_doc_is_complete_for_the_roles(installed):
    roles = documented(installed, "--type=role", *(f"llamafleet.llamacpp.{name}" for name in ROLES))
    assert len(roles) == len(ROLES)
    assert all(role["entry_points"]["settings"]["description"] for role in roles.values())
    assert all(role["entry_points"]["settings"]["options"] for role in roles.values())


@pytest.mark.slow
def test_galaxy_would_import_it(tarball, tmp_path):
    programs = tools.environment("importer", "galaxy-importer")
    done = subprocess.run(
        [programs / "python", "-m", "galaxy_importer.main", tarball],
        cwd=tmp_path,
        env={"PATH": f"{programs}:{os.defpath}", "HOME": str(tmp_path), "LC_ALL": "C.UTF-8"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        check=False,
    )
    output = done.stdout + done.stderr
    assert done.returncode == 0, output
    assert "Importer processing completed successfully" in output
    assert [line for line in output.splitlines() if line.startswith(("ERROR", "WARNING"))] == [], output


@pytest.mark.slow
def test_ansible_test_finds_it_sane(installed):
    home = CACHE / "tools/ansible-test"
    (home / ".ansible/test/cache").mkdir(parents=True, exist_ok=True)
    (home / ".ansible/test/cache/get_pip_24_2.py").write_text(GET_PIP)
    # It checks on every Python that it finds.
    path = f"{Path(sys.executable).parent}:{os.defpath}:{tools.python('3.8').parent}"
    environment = {"PATH": path, "HOME": str(home), "LC_ALL": "C.UTF-8"}
    quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    done = subprocess.run(["ansible-test", "sanity"], cwd=installed, env=environment, check=False, **quiet)
    assert done.returncode == 0, done.stdout


@pytest.mark.slow
def test_actionlint_accepts_the_workflow():
    workflow = PROJECT / ".github/workflows/test.yml"
    sh(tools.from_conda(["actionlint"], CACHE / "actionlint") / "bin/actionlint", workflow)
    assert "suite: test\n" in workflow.read_text()
