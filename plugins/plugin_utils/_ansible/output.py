"""The controller's files that a report writes or names."""

from __future__ import annotations

import re
from pathlib import Path

from ...module_utils._base import files
from ...module_utils._base.errors import FleetError
from ...module_utils._contracts.keys import key_tag
from .._reports.clients import Route
from . import key_file

_QUOTED = re.compile(r"""['"]([^'"\s]+)""")  # a lookup's options follow its path after a space
_LONGEST_KEY_FILE = 4096


def save(path: Path, text: str, mode: int = 0o644) -> None:
    """In one step, as a monitor or a web server may be reading the last one."""
    try:
        files.write(path, text.encode(errors="replace").decode(), mode)
    except OSError as error:
        raise FleetError(f"Cannot write {path} ({error.strerror}). Choose another llama_output_dir.") from None


def file_with_key(route: Route, inventory_dir: Path, setting: object) -> str | None:
    """A file whose whole text is a key of this route: the generated one, or one that a lookup in `setting` names.

    `setting` is llama_api_key as it is written. A vaulted file is not named, as `cat` could not read it.
    """
    named = _QUOTED.findall(str(setting))
    joined = [name.lstrip("/") for name in named]  # as in inventory_dir ~ '/key'
    for name in [key_file.KEY_FILE, key_file.OLD_KEY_FILE, *named, *joined]:
        try:
            path = (inventory_dir / Path(name).expanduser()).absolute()
            is_small = path.is_file() and path.stat().st_size <= _LONGEST_KEY_FILE
            if is_small and route.takes(key_tag(path.read_text().rstrip("\n"))):
                return str(path)
        except (OSError, ValueError, RuntimeError):  # the text is no path, or the file is not text
            continue
    return None
