"""Whether an engine runs on this node."""

from __future__ import annotations

import re

from .._base.diagnosis import explain
from .._base.errors import FleetError
from .._system.launch import Command
from .._system.process import last_lines


def version_of(asking: Command) -> str:
    result = asking.attempt()
    found = re.search(r"^version: (.+)", result.stdout, re.MULTILINE)
    if result.returncode or not found:
        output = last_lines(result.stdout, 4) or f"exit status {result.returncode}"
        advice = explain(output) or "Choose another engine, or build one with llama_engine=source."
        raise FleetError(f"The engine's llama-server does not run on this node: {output}\n{advice}")
    return found[1]
