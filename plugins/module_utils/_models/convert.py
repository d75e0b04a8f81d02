"""Make a GGUF file from safetensors."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Callable

from .._base import files
from .._base.errors import FleetError, OtherBytesError
from .._base.layout import DataDir
from .._contracts.jobs import Converter, Report
from .._contracts.model import DIRECT_QUANTS, Conversion, File
from .._engines.checkout import obtain
from .._system.process import NOBODY
from .._transfer.download import require_space
from .._transfer.headers import read_local
from . import converter as tools

Fetch = Callable[[File, Path], str]
_REFUSES = re.compile(r"is not supported|pre-tokenizer was not recognized|trust_remote_code|does not appear to have")


class Converting:
    """One conversion. `url` is llama.cpp's, and `fetch` gets one of the inputs."""

    def __init__(
        self,
        conversion: Conversion,
        converter: Converter,
        url: str,
        jobs: int,
        fetch: Fetch,
        data: DataDir,
        report: Report,
    ) -> None:
        self._conversion, self._converter, self._url, self._jobs = conversion, converter, url, jobs
        self._fetch, self._data, self._report = fetch, data, report
        self._name = conversion["name"]
        self._workspace = data.cache / f"convert-{files.digest(conversion['inputs'])}.partial"
        self._source = self._workspace / "llama.cpp"
        self._inputs = self._workspace / "inputs" / self._name
        self._output = self._workspace / "output"

    def make(self, file: File, partial: Path) -> str:
        """Leave the file at `partial`, and return its checksum. Only a download that broke off is kept, to resume."""
        with files.lock("convert"):
            is_downloading = False
            try:
                python, commit = self._prepare(file)
                self._check_tokenizer(python)
                is_downloading = True
                self._fetch_inputs(weights=True)
                is_downloading = False
                made = self._quantized(self._converted(python), commit)
                return self._adopt(made, file, partial, commit)
            finally:
                for path in (self._source, self._output) if is_downloading else (self._workspace,):
                    files.remove(path)

    def _prepare(self, file: File) -> tuple[str, str]:
        for path in (self._source, self._output):
            files.remove(path)
        self._inputs.mkdir(parents=True, exist_ok=True)
        self._output.mkdir(mode=0o700)
        os.chown(self._output, NOBODY, NOBODY)
        revision = file.get("converter") or tools.revision(self._converter, self._data)
        self._report(f"fetching the converter of llama.cpp {revision[:12]}")
        commit = obtain(self._converter["quantizer"], self._url, revision, self._data.cache, self._source) or revision
        scripts = [self._source / "convert_hf_to_gguf.py", *self._source.glob("conversion/*.py")]
        architecture = self._conversion["architecture"]
        if not any(f'"{architecture}"'.encode() in path.read_bytes() for path in scripts if path.is_file()):
            raise self._refusal(f"It does not know the architecture {architecture}.")
        python = tools.python(self._source, self._data, self._report)
        present = sum(path.stat().st_size for path in self._inputs.rglob("*"))
        require_space(self._workspace, self._conversion["disk"] - present, f"converting {self._name}")
        self._fetch_inputs(weights=False)
        return python, commit

    def _fetch_inputs(self, weights: bool) -> None:
        for file in self._conversion["inputs"]:
            if file["name"].endswith(".safetensors") == weights:
                self._fetch(file, self._inputs / file["name"])
                (self._inputs / file["name"]).chmod(0o644)

    def _check_tokenizer(self, python: str) -> None:
        """Only a clear no refuses, since some architectures need their weights even for this."""
        if self._conversion["base_config"] or any(self._inputs.glob("*.safetensors")):
            return
        # With an index but no weights, the converter would stop at that.
        index, aside = self._inputs / "model.safetensors.index.json", self._workspace / "index.json"
        if index.exists():
            index.rename(aside)
        self._report(f"asking the converter whether it knows {self._name}")
        argv = [python, str(self._source / "convert_hf_to_gguf.py"), str(self._inputs), "--vocab-only"]
        failure = tools.run([*argv, "--outfile=vocabulary.gguf"], self._output, {}, lambda _line: None)
        if _REFUSES.search(failure):
            raise self._refusal(failure.splitlines()[-1])
        if aside.exists():
            aside.rename(index)

    def _converted(self, python: str) -> Path:
        quant, base_config = self._conversion["quant"], self._conversion["base_config"]
        made = self._output / "converted.gguf"
        argv = [python, str(self._source / f"convert_{'lora' if base_config else 'hf'}_to_gguf.py"), str(self._inputs)]
        argv += [f"--outfile={made}", f"--outtype={quant.lower() if quant in DIRECT_QUANTS else 'auto'}"]
        if base_config:
            files.write(self._workspace / "base/config.json", base_config)
            argv.append(f"--base={self._workspace / 'base'}")
        self._run(argv, {}, f"converting {self._name}", r"Writing: +(\d+)%()")
        files.remove(self._inputs)
        return made

    def _quantized(self, converted: Path, commit: str) -> Path:
        quant, made = self._conversion["quant"], self._output / "quantized.gguf"
        if quant in DIRECT_QUANTS:
            return converted
        program, libraries = tools.quantizer(self._converter, self._url, commit, self._jobs, self._data, self._report)
        environment = {"LD_LIBRARY_PATH": ":".join(libraries), "CUDA_VISIBLE_DEVICES": ""}
        argv = [program, str(converted), str(made), quant]
        self._run(argv, environment, f"quantizing {self._name} to {quant}", r"\[ *(\d+)/ *(\d+)\]")
        return made

    def _run(self, argv: list[str], environment: dict[str, str], step: str, progress: str) -> None:
        def on_line(line: str) -> None:
            if done := re.match(progress, line):
                self._report(f"{step}: {int(done[1]) * 10 // int(done[2] or 100) * 10}%")

        self._report(step)
        if failure := tools.run(argv, self._output, environment, on_line):
            raise FleetError(
                f"llama.cpp failed while {step}:\n{failure}\nCheck llama_model, or set a newer llama_version."
            )

    def _adopt(self, made: Path, file: File, partial: Path, commit: str) -> str:
        os.chown(self._output, 0, 0)
        if made.is_symlink() or not made.is_file():
            raise FleetError(f"Converting {self._name} left no file. Check llama_model.")
        read_local(made, file["name"])
        checksum = files.sha256_of(made)
        if file["sha256"] not in (None, checksum):
            raise OtherBytesError(
                f"Converting {self._name} again gave SHA-256 {checksum}, not {file['sha256']}. "
                "Include a node that has the first result in the run, or set llama_update_model=true."
            )
        os.chown(made, 0, 0)
        files.sync(made)
        made.replace(partial)
        file["converter"] = commit
        return checksum

    def _refusal(self, cause: str) -> FleetError:
        return FleetError(
            f"This llama.cpp cannot convert {self._name}, so its weights were not fetched. {cause}\n"
            "Set a newer llama_version, or another llama_model. A repository's own code is never run."
        )
