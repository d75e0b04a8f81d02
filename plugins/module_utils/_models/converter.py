"""llama.cpp's converter and llama-quantize: getting them, and running them where a repository can do no harm."""

from __future__ import annotations

import os
import re
import subprocess
import sys
from collections import deque
from pathlib import Path
from typing import Callable, Mapping, Sequence

from .._base import files
from .._base.errors import FleetError
from .._base.layout import DataDir
from .._base.sizes import GIB
from .._contracts.jobs import Converter, Report
from .._contracts.recipe import engine_details
from .._engines.compile import QUANTIZE, compile_engine
from .._engines.existing import quantizer_of
from .._system.process import NOBODY, PATH, attempt, last_lines
from .._transfer.download import require_space

TORCH = "torch==2.13.0+cpu"  # the ordinary build brings several GB of CUDA libraries, on aarch64 too
# All that torch's CPU build and the converter import. These versions install on Python 3.10 to 3.13.
PACKAGES = (
    "certifi==2026.10.19.post1", "charset-normalizer==3.5.3", "filelock==4.1.0", "fsspec==2026.9.0", "hf-xet==1.8.2",
    "huggingface-hub==0.36.2", "idna==3.22", "jinja2==3.1.6", "markupsafe==3.0.4", "mpmath==1.3.0", "networkx==3.4.2",
    "numpy==2.2.6", "packaging==26.4", "protobuf==4.25.9", "pyyaml==6.0.5", "regex==2026.9.29", "requests==2.34.2",
    "safetensors==0.8.0", "sentencepiece==0.2.3", "setuptools==84.2.1", "sympy==1.14.0", "tokenizers==0.22.2",
    "tqdm==4.70.2", "transformers==4.57.6", "typing-extensions==4.16.0", "urllib3==2.8.1",
)  # fmt: skip
TOOLS_SIZE = 3 * GIB // 2
_SANDBOX = ("unshare", "--net", "setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups", "--no-new-privs")


def revision(converter: Converter, data: DataDir) -> str:
    """That of the engine, as an older converter may not know a tokenizer, and a newer one may write too new a file."""
    details = engine_details(data.engines / converter["engine"])
    printed = re.search(r"(?:\(|commit )([0-9a-f]{7,40})\)", details.get("version", ""))
    return details.get("commit") or (printed[1] if printed else converter["version"])


def python(source: Path, data: DataDir, report: Report) -> str:
    """The interpreter of an environment with the pinned packages."""
    home = data.cache / f"converter-{files.digest([TORCH, PACKAGES, sys.version])}"
    if (home / "complete").exists():
        return str(home / "bin/python")
    for stale in data.cache.glob("converter-*"):
        files.remove(stale)
    require_space(home, TOOLS_SIZE, "the converter")
    report("installing the converter's Python packages, once")
    # llama.cpp names the index that has torch without CUDA. No other package is taken from there.
    requirements = (source / "requirements/requirements-convert_hf_to_gguf.txt").read_text()
    cpu_index = re.findall(r"(?m)^--extra-index-url +(https://\S+/cpu)\b", requirements)[:1]
    install = [str(home / "bin/pip"), "install", "--quiet", "--no-cache-dir", "--only-binary=:all:"]
    install_torch = [*install, "--no-deps", *(f"--extra-index-url={url}" for url in cpu_index), TORCH]
    needs_torch = (
        f"This node needs {TORCH}, the build without CUDA, from {''.join(cpu_index) or 'the index of PyTorch'}. "
        "Let it reach that, or add a mirror or a folder with that file to /etc/pip.conf."
    )
    for argv, advice in (
        ([sys.executable, "-m", "venv", str(home)], "This node needs a Python with the module venv."),
        (install_torch, needs_torch),
        ([*install, TORCH, *PACKAGES], "This node needs a Python package index, or a mirror of one in /etc/pip.conf."),
    ):
        if (result := attempt(argv, 4 * 3600, {**os.environ, "TMPDIR": str(data.cache)})).returncode:
            files.remove(home)
            raise FleetError(
                f"The converter's Python packages cannot be installed: {last_lines(result.stdout, 4)}\n{advice}"
            )
    os.sync()
    files.write(home / "complete", "")
    return str(home / "bin/python")


def quantizer(
    converter: Converter, url: str, commit: str, jobs: int, data: DataDir, report: Report
) -> tuple[str, list[str]]:
    """The engine's own llama-quantize, or else one that is compiled here. With it, the folders of its libraries."""
    engine = data.engines / converter["engine"]
    if own := quantizer_of(engine):
        return str(own), [str(engine / each) for each in engine_details(engine)["libraries"]]
    folder = data.cache / f"quantizer-{files.digest([commit, converter['quantizer']])}"
    if not (folder / "complete").exists():
        for stale in data.cache.glob("quantizer-*"):
            files.remove(stale)

        def progress(step: str) -> None:
            report(f"{QUANTIZE}, which this engine lacks: {step}")

        compile_engine(
            {**converter["quantizer"], "version": commit}, url, jobs, data.cache, folder, progress, target=QUANTIZE
        )
        os.sync()
        files.write(folder / "complete", "")
    return str(folder / QUANTIZE), [str(folder)]


def run(argv: Sequence[str], home: Path, environment: Mapping[str, str], on_line: Callable[[str], None]) -> str:
    """As nobody and without a network, able to write in `home`. Return the end of the output if the program fails."""
    basics = {"PATH": PATH, "HOME": str(home), "TMPDIR": str(home), "USER": "nobody", "LANG": "C.UTF-8"}
    last: deque[str] = deque(maxlen=4)
    with subprocess.Popen(
        [*_SANDBOX, *argv],
        cwd=home,
        env={**basics, "HF_HUB_OFFLINE": "1", **environment},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
    ) as process:
        for line in filter(str.strip, process.stdout or ()):
            last.append(line.strip()[:300])
            on_line(line)
    if process.returncode == -9:
        return "It was killed, most likely because the node ran out of memory."
    return "\n".join(last or [f"exit status {process.returncode}"]) if process.returncode else ""
