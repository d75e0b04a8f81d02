"""Build llama-server from source."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Iterable, Sequence

from .._base import files
from .._base.diagnosis import explain
from .._base.errors import FleetError
from .._base.pace import Pace
from .._base.sizes import GIB
from .._contracts.jobs import Report
from .._contracts.recipe import SourceRecipe
from .._system import services
from .._system.process import PATH, attempt, run
from .._transfer.download import require_space
from .checkout import obtain

QUANTIZE = "llama-quantize"
# These cost seconds, and save a second compile if a model is ever converted or split. They are no part of a recipe, so
# that an engine which was built without them keeps its name. RDMA would be linked wherever its library is found.
_EXTRA_OPTIONS = {"GGML_RPC": "ON", "GGML_RPC_RDMA": "OFF"}
_EXTRA_TARGETS = (QUANTIZE, "ggml-rpc-server", "rpc-server")
WORKSPACE_SIZE = {"cpu": GIB // 2}  # source and objects; GPU kernels take more
GPU_WORKSPACE_SIZE = 2 * GIB

# The linker names the cause before the compiler's driver says "error".
_ERROR = re.compile(r"\berror( #?\S+)? *:|^CMake Error|Killed|(nvcc|ptxas) fatal|\bld: (?!warning)")


def compile_engine(
    recipe: SourceRecipe,
    url: str,
    jobs: int,
    cache: Path,
    folder: Path,
    report: Report,
    pause: Sequence[str] = (),
    locked: str = "",
    target: str = "llama-server",
) -> str | None:
    """Fill `folder` with llama-server and its libraries, and return the commit that they came from.

    The units in `pause` are stopped once the source is there, until the compiler has ended.
    """
    workspace = cache / "build"
    with files.lock("compile"):
        # Objects that a power cut left cannot be trusted. ccache checks its own, and is what makes a build resume.
        files.remove(workspace)
        workspace.mkdir(mode=0o700, parents=True)
        require_space(workspace, WORKSPACE_SIZE.get(recipe["backend"], GPU_WORKSPACE_SIZE), "the build")
        try:
            report(f"fetching llama.cpp {recipe['version']}")
            commit = obtain(recipe, url, locked or recipe["version"], cache, workspace / "src")
            with services.stopped(pause):
                _build(recipe, target, jobs, workspace, report)
            shutil.copytree(workspace / "build/bin", folder, symlinks=True, dirs_exist_ok=True)
        finally:
            files.remove(workspace)
    return commit


def _build(recipe: SourceRecipe, target: str, jobs: int, workspace: Path, report: Report) -> None:
    cache = workspace.parent
    log = cache / "build.log"
    log.write_text("")
    environment = {
        **os.environ,
        "PATH": PATH,
        "HOME": str(workspace),
        "CCACHE_DIR": str(cache / "ccache"),
        "CCACHE_BASEDIR": str(workspace),
        "CCACHE_NOHASHDIR": "1",
        "CCACHE_MAXSIZE": "2G",
        **recipe["environment"],
    }
    cmake = [_pip_cmake(recipe["pip_cmake"], cache) if recipe["pip_cmake"] else "cmake"]
    if recipe["setup_script"]:
        # A sourced script would take cmake's arguments for its own.
        wrapper = 'command=("$@"); set --; . "$0" && exec "${command[@]}"'
        cmake = ["bash", "-c", wrapper, recipe["setup_script"], *cmake]
    options = [f"-D{name}={value}" for name, value in {**_EXTRA_OPTIONS, **recipe["cmake_options"]}.items()]
    steps = {
        "configuring": [*cmake, "-S", "src", "-B", "build", "-G", "Ninja", *options],
        "compiling": [*cmake, "--build", "build", "--parallel", str(jobs), "--target", target],
    }
    pace = Pace()
    for step, argv in steps.items():
        report(step)
        if step == "compiling":
            rules = (workspace / "build/build.ninja").read_bytes()
            argv += [each for each in _EXTRA_TARGETS if f"build {each}:".encode() in rules]
        with log.open("a", buffering=1, encoding="utf-8") as record, subprocess.Popen(
            argv,
            cwd=workspace,
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
        ) as process:
            for line in process.stdout or ():
                record.write(line)
                if count := re.match(r"\[(\d+)/(\d+)\] ", line):
                    report(f"compiling, {jobs} at a time: {''.join(pace.after(int(count[1]), int(count[2])))}")
        if process.returncode:
            errors = first_errors(log.read_text(encoding="utf-8").splitlines())
            advice = explain(errors) or "Check llama_version and llama_cmake_options."
            raise FleetError(f"llama.cpp {recipe['version']} failed while {step}:\n{errors}\n{advice} Full log: {log}")


def first_errors(log: Iterable[str], count: int = 12) -> str:
    """The compiler's or CMake's error messages, without the command lines and warnings around them."""
    worded = (line for line in log if line.strip() and not re.match(r"\[\d+/\d+\] ", line))
    lines = [line[:500] for line in worded if len(line) < 500 or _ERROR.search(line)]
    failed = next((index for index, line in enumerate(lines) if line.startswith("FAILED: ")), 0)
    for index in range(failed, len(lines)):
        if _ERROR.search(lines[index]):
            return "\n".join(lines[index : index + count])
    return "\n".join(lines[-count:])


def _pip_cmake(requirement: str, cache: Path) -> str:
    """A newer CMake than the distribution has, installed apart from the system's packages."""
    environment = cache / f"cmake-{files.digest(requirement)}"
    cmake = str(environment / "bin/cmake")
    if attempt([cmake, "--version"]).returncode:
        run(sys.executable, "-m", "venv", "--clear", str(environment), timeout=600)
        run(str(environment / "bin/pip"), "install", "--quiet", "--only-binary=:all:", requirement, timeout=1800)
    return cmake
