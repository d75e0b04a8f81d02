"""Saving a report on the controller."""

from __future__ import annotations

import os
from pathlib import Path

from ...module_utils._base.errors import FleetError


def save(path: Path, text: str) -> None:
    """In one step, as a monitor or a web server may be reading the last one."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        try:
            draft.write_text(text, encoding="utf-8", errors="replace")
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise FleetError(f"Cannot write {path} ({error.strerror}). Choose another llama_output_dir.") from None
