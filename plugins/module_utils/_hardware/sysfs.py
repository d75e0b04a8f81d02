"""Reading a machine without trusting it: absent files, odd bytes and programs that hang are all ordinary."""

from __future__ import annotations

import os
import re
import signal
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import Iterable

# nvidia-smi wakes each sleeping GPU in turn, which takes seconds on a server that has eight.
COMMAND_SECONDS = 15.0


def read_text(path: Path) -> str:
    """The file's text with a line break for each NUL, or "" if it cannot be read."""
    try:
        return path.read_bytes().decode(errors="replace").replace("\0", "\n").strip()
    except OSError:
        return ""


def read_assignments(path: Path) -> dict[str, str]:
    """The NAME="value" lines of a file such as os-release."""
    pairs = re.findall(r"^(\w+)=(.*)$", read_text(path), re.MULTILINE)
    return {name: value.strip().strip("\"'") for name, value in pairs}


def read_counters(path: Path) -> dict[str, int]:
    """The "name number" lines of a file such as meminfo."""
    pairs = re.findall(r"^(\w+):?[ \t]+([0-9]{1,20})\b", read_text(path), re.MULTILINE)
    return {name: int(number) for name, number in pairs}


def whole_number(text: str) -> int | None:
    return int(text) if re.fullmatch(r"[0-9]{1,20}", text) else None


def first_match(pattern: str, text: str) -> str | None:
    match = re.search(pattern, text, re.MULTILINE)
    return match[1] if match else None


def exists(path: Path) -> bool:
    return os.access(path, os.F_OK)  # Path.exists raises inside a folder that we may not enter


def matches(folder: Path, pattern: str) -> list[Path]:
    try:
        return sorted(folder.glob(pattern))
    except OSError:
        return []


def first_program(candidates: Iterable[Path]) -> Path | None:
    return next((path for path in candidates if os.access(path, os.X_OK)), None)


def find_program(root: Path, name: str) -> Path | None:
    """Looks in fixed folders, so that the answer does not depend on who logs in."""
    folders = ("usr/local/bin", "usr/bin", "usr/sbin", "bin", "snap/bin", "usr/lib/wsl/lib")
    return first_program(root / folder / name for folder in folders)


def run(program: Path, *arguments: str) -> tuple[bool, str]:
    """Whether the program succeeded, and what it printed or why it could not."""
    try:
        process = subprocess.Popen(
            [str(program), *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    except OSError as error:
        return False, str(error.strerror)
    try:
        output, _errors = process.communicate(timeout=COMMAND_SECONDS)
    except subprocess.TimeoutExpired:
        # A process stuck inside a driver survives SIGKILL, and subprocess.run would wait for it for ever.
        with suppress(OSError, subprocess.TimeoutExpired):
            os.killpg(process.pid, signal.SIGKILL)
            process.communicate(timeout=0.5)
        return False, f"no answer in {COMMAND_SECONDS:g} seconds"
    return process.returncode == 0, output.decode(errors="replace").replace("\0", "").strip()
