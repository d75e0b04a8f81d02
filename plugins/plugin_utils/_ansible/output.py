"""Saving reports and client settings on the controller."""

from __future__ import annotations

from pathlib import Path

from ...module_utils._base import files
from ...module_utils._base.errors import FleetError
from .._reports.client_files import KEY_FILE, ClientFiles


def save(path: Path, text: str, mode: int = 0o644) -> None:
    """In one step, as a monitor or a web server may be reading the last one."""
    try:
        files.write(path, text.encode(errors="replace").decode(), mode)
    except OSError as error:
        raise FleetError(f"Cannot write {path} ({error.strerror}). Choose another llama_output_dir.") from None


def save_client_files(folder: Path, texts: ClientFiles) -> None:
    for name, text in {**texts.secret, **texts.public}.items():
        path, secret = folder / name, name in texts.secret
        same = path.is_file() and path.read_bytes() == text.encode()
        if not same or (secret and path.stat().st_mode & 0o077):
            save(path, text, 0o600 if secret else 0o644)
    for path in folder.glob(KEY_FILE.format("*+*")):
        if path.name not in texts.secret:
            path.unlink()
