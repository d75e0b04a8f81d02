"""Where the lookup `api_key` keeps its key. Only this module knows that the first release had another folder."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path

from ...module_utils._base.errors import FleetError
from ...module_utils._contracts.keys import key_tag

KEY_FILE = ".credentials/api_key"
OLD_KEY_FILE = "credentials/api_key"


def find_key(folder: Path) -> Path:
    """The file that holds the key, or that is to get it. Where the old one exists, the servers have its key."""
    old = folder / OLD_KEY_FILE
    if old.is_symlink() and not old.exists():
        raise FleetError(
            f"{old} is a link to {old.readlink()}, which is missing. "
            "Copy that file from the controller that has it, or delete the link to get a new key."
        )
    return old if old.exists() and not _is_moved(folder) else folder / KEY_FILE


def generated_tag(folder: Path) -> str:
    """Of the key that the lookup has made here, if it has."""
    try:
        return key_tag(find_key(folder).read_text().rstrip().partition(" salt=")[0])
    except (OSError, ValueError, FleetError):
        return ""


def move_old_key(folder: Path) -> bool:
    """Returns whether it was moved now. A link takes its place, as Ansible's `password` lookup would make a new key.

    Both names give the key at every moment, so the hosts of a run may call this at once, and any step may fail.
    """
    old, new = folder / OLD_KEY_FILE, folder / KEY_FILE
    if not old.is_file() or old.is_symlink() or old.parent.is_symlink():  # a link is the user's own arrangement
        return False
    link = new.with_name(f"link-{os.getpid()}")
    try:
        new.parent.mkdir(mode=0o700, exist_ok=True)
        with contextlib.suppress(FileExistsError):
            os.link(old, new)
        if not new.samefile(old):  # another key, which must not be lost either
            return False
        link.symlink_to(f"../{KEY_FILE}")
        try:
            link.replace(old)
        finally:
            link.unlink(missing_ok=True)
    except OSError:
        return False
    return True


def keep_out_of_git(folder: Path, patterns: Iterable[str]) -> None:
    """The inventory may be in a repository of the user's own. A .gitignore that is there is theirs, and stays."""
    with contextlib.suppress(OSError), (folder / ".gitignore").open("x") as rules:
        rules.writelines(f"/{pattern}\n" for pattern in (".gitignore", *patterns))


def exposed_key_warning(folder: Path) -> str:
    """For a run in which Ansible reads the old folder as an inventory."""
    advice = f"It is only a link to {KEY_FILE}. Delete it" if _is_moved(folder) else f"Move it to {KEY_FILE}"
    return (
        f"Ansible reads {folder / OLD_KEY_FILE} as an inventory, and may print your API key as the name of a host. "
        f"{advice}, and set llama_api_key with the lookup llamafleet.llamacpp.api_key everywhere, as in the README."
    )


def _is_moved(folder: Path) -> bool:
    old = folder / OLD_KEY_FILE
    return old.is_symlink() and old.resolve() == (folder / KEY_FILE).resolve()
