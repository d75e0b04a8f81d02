"""Programs that only some tests need: other Pythons, other versions of Ansible, and what checks a release."""

import platform
import shutil
import sys
import zipfile
from pathlib import Path

from lab.common import CACHE, LabError, cached, locked, say, sh

# Each version of ansible-core, and a Python for it.
CONTROLLERS = {
    "2.14": ("3.11", "ansible-core==2.14.*"),  # Debian 12's own, which is too old
    "2.15": ("3.9", "ansible-core==2.15.*"),
    "2.16": ("3.10", "ansible-core==2.16.*"),
    "2.19": ("3.11", "ansible-core==2.19.*"),
    "newest": ("3.13", "ansible-core"),
}
MITOGEN = "0.3.54"
PYTHONS = CACHE / "pythons"
ENVIRONMENTS = CACHE / "environments"
AWX_WHEEL = "ansible==13.8.0"  # the last series that holds awx.awx
OPENCODE = "1.19.6"
CODING_AGENTS = {  # their makers' npm packages, by the name of their command
    "claude": "@anthropic-ai/claude-code@2.1.358",
    "codex": "@openai/codex@0.177.4",
    "cn": "@continuedev/cli@1.5.47",
}


def _made_in_place(prefix, make):
    done = prefix / ".complete"  # an environment cannot be renamed into place
    with locked(prefix):
        if not done.exists():
            say(f"making {prefix}")
            shutil.rmtree(prefix, ignore_errors=True)
            make()
            done.touch()
    return prefix


def from_conda(packages, prefix):
    def make():
        if not shutil.which("micromamba"):
            raise LabError(f"The slow tests get {prefix.name} from conda-forge. Put micromamba on the PATH.")
        places = [f"--root-prefix={CACHE / 'conda'}", f"--prefix={prefix}"]
        with locked(CACHE / "conda"):
            sh("micromamba", "create", "--yes", *places, "--override-channels", "--channel=conda-forge", *packages)

    return _made_in_place(prefix, make)


def python(version):
    return from_conda([f"python={version}"], PYTHONS / version) / f"bin/python{version}"


def environment(name, requirement, interpreter=sys.executable):
    """The bin folder of a virtual environment of its own."""
    prefix = ENVIRONMENTS / name

    def make():
        sh(interpreter, "-m", "venv", prefix)
        sh(prefix / "bin/pip", "install", requirement)

    return _made_in_place(prefix, make) / "bin"


def controller(version):
    interpreter, requirement = CONTROLLERS[version]
    return environment(f"ansible-{version}", requirement, python(interpreter))


def awx_collection():
    """A collections path that holds awx.awx."""

    def make(folder):
        sh(sys.executable, "-m", "pip", "download", "--no-deps", "--python-version=3.12", AWX_WHEEL, cwd=folder)
        (wheel,) = Path(folder).glob("*.whl")
        with zipfile.ZipFile(wheel) as packed:
            packed.extractall(folder, [x for x in packed.namelist() if x.startswith("ansible_collections/awx/")])
        wheel.unlink()

    return cached(f"downloads/awx-from-{AWX_WHEEL.replace('==', '-')}", make)


def opencode():
    """The folder of OpenCode's own program, from its makers' npm package."""

    def make(folder):
        sh(
            "npm",
            "pack",
            f"opencode-linux-{'x64' if platform.machine() == 'x86_64' else 'arm64'}@{OPENCODE}",
            cwd=folder,
        )
        (archive,) = folder.glob("*.tgz")
        sh("tar", "-xf", archive, "-C", folder)
        archive.unlink()

    return cached(f"downloads/opencode-{OPENCODE}", make) / "package/bin"


def coding_agent(command):
    package = CODING_AGENTS[command]

    def install(folder):
        sh("npm", "install", f"--prefix={folder}", "--no-audit", "--no-fund", package)

    return cached(f"downloads/{command}-{package.rpartition('@')[2]}", install) / "node_modules/.bin" / command


def mitogen():
    """The environment under which a Fleet runs with Mitogen's strategy."""

    def install(folder):
        sh(sys.executable, "-m", "pip", "install", "--no-deps", f"--target={folder}", f"mitogen=={MITOGEN}")

    plugins = cached(f"mitogen-{MITOGEN}", install) / "ansible_mitogen/plugins/strategy"
    return {
        "LAB_ANSIBLE_STRATEGY": "mitogen_linear",
        "LAB_ANSIBLE_STRATEGY_PLUGINS": str(plugins),
        "LAB_ANSIBLE_DEPRECATION_WARNINGS": "false",  # Ansible has one for every strategy but its own
    }
