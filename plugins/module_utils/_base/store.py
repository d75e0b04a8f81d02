"""Engines, models and releases are entries: folders that are published whole and never changed in place.

An entry's manifest holds a checksum and a stamp for each file. Stamps are compared on every run,
and a file is rehashed only when its stamp differs or the user asks.
"""

from __future__ import annotations

import os
import uuid
from pathlib import Path
from typing import Mapping, TypedDict, cast

from . import files, layout

MANIFEST = "manifest.json"
_LINK = "link to "


class StoredFile(TypedDict):
    content: str  # its checksum, or the target of a link
    mode: int
    stamp: list[int] | None


class Manifest(TypedDict):
    """Each kind of entry adds details of its own."""

    files: dict[str, StoredFile]
    edition: str


def stamp(path: Path) -> list[int] | None:
    try:
        status = path.lstat()
    except OSError:
        return None
    return [status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def original_stamp(path: str) -> list[int] | None:
    """Tells when a user's own file has been replaced. Size and mtime may be the same, but no one can set its ctime."""
    found = stamp(Path(os.path.realpath(path)))
    return found[1:] if found else None


def is_unchanged(path: str, recorded: list[int] | None) -> bool:
    """A recorded stamp may lack the ctime."""
    found = original_stamp(path)
    return bool(found and recorded and found[: len(recorded)] == recorded)


def manifest(entry: Path, newest_format: int = files.FORMAT) -> Manifest | None:
    document = files.load(entry / MANIFEST, newest_format)
    if document is None or document.pop("checksum", None) != files.digest(document):
        return None
    return cast(Manifest, document)


def plain_files(found: Manifest) -> list[tuple[str, StoredFile]]:
    return [(name, file) for name, file in found["files"].items() if not file["content"].startswith(_LINK)]


def links(found: Manifest) -> list[tuple[str, str]]:
    """Each link's name and target."""
    contents = {name: file["content"] for name, file in found["files"].items()}
    return [(name, content[len(_LINK) :]) for name, content in contents.items() if content.startswith(_LINK)]


def is_untouched(entry: Path, newest_format: int = files.FORMAT) -> bool:
    found = manifest(entry, newest_format)
    return found is not None and all(stamp(entry / name) == file["stamp"] for name, file in found["files"].items())


def survey(folder: Path) -> dict[str, bool]:
    """Whether each entry in a folder is untouched."""
    return {entry.name: is_untouched(entry) for entry in folder.glob("[!.]*")}


def verify(entry: Path) -> bool:
    """Rehash an entry. If it is intact, restore its permissions and renew its stamps."""
    found = manifest(entry)
    if found is None:
        return False
    for name, file in found["files"].items():
        if _content(entry / name) != file["content"]:
            file["stamp"] = []  # a failing disk changes no stamp, and the entry must not pass as untouched again
            save_manifest(entry, found)
            return False
    for name, file in found["files"].items():
        if stamp(entry / name) != file["stamp"] and not (entry / name).is_symlink():
            (entry / name).chmod(file["mode"])
        file["stamp"] = stamp(entry / name)
    save_manifest(entry, found)
    return True


def verify_alone(entry: Path) -> bool:
    """`verify`, for a caller that does not hold the entry's lock."""
    with files.lock(entry.name):
        return verify(entry)


def reserve(entry: Path) -> None:
    """Keep an entry from being pruned until a release uses it."""
    files.write(layout.RESERVED / entry.name, "")


def draft(entry: Path) -> Path:
    """An empty folder to fill and then `publish`. The caller holds the entry's lock."""
    folder = entry.with_name(f".{entry.name}.draft")
    files.remove(folder)
    folder.mkdir(parents=True)
    return folder


def publish(folder: Path, entry: Path, details: Mapping[str, object], checksums: dict[str, str] | None = None) -> None:
    """Publish a draft as the entry."""
    save_manifest(folder, seal(folder, details, checksums))
    for name in foreign_files(entry):
        if not os.path.lexists(folder / name):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            os.link(entry / name, folder / name, follow_symlinks=False)
    put_in_place(folder, entry)


def foreign_files(entry: Path) -> list[str]:
    """Those that someone else has put into an entry."""
    found = manifest(entry)
    names = [str(path.relative_to(entry)) for path in entry.rglob("*") if path.is_symlink() or not path.is_dir()]
    ours = {MANIFEST, *(found["files"] if found else ())}
    return [name for name in names if name not in ours and not name.startswith(f".{MANIFEST}.")]


def discard(entry: Path) -> None:
    """Remove an entry, but no foreign file in it."""
    found = manifest(entry)
    if found and foreign_files(entry):
        for name in [*found["files"], MANIFEST]:
            files.remove(entry / name)
    else:
        files.remove(set_aside(entry))


def seal(folder: Path, details: Mapping[str, object], checksums: dict[str, str] | None = None) -> dict[str, object]:
    """Flush a draft, and return its manifest. Files that are listed in `checksums` are not hashed again."""
    listed = {}
    for path in sorted(folder.rglob("*")):
        name = str(path.relative_to(folder))
        if not path.is_symlink():
            files.sync(path)
        if name != MANIFEST and (path.is_symlink() or path.is_file()):
            content = (checksums or {}).get(name) or _content(path)
            listed[name] = {"content": content, "mode": path.lstat().st_mode & 0o777, "stamp": stamp(path)}
    # The edition tells a repaired entry from the damaged one that a running server may still hold open.
    return {**details, "files": listed, "edition": uuid.uuid4().hex}


def put_in_place(folder: Path, entry: Path) -> None:
    replaced = set_aside(entry)
    folder.rename(entry)
    files.sync(entry.parent)
    files.remove(replaced)


def set_aside(entry: Path) -> Path:
    """Rename an entry before removing it, so that what a power cut leaves of it is still known as ours."""
    replaced = entry.with_name(f".{entry.name}.replaced")
    files.remove(replaced)
    if entry.exists():
        entry.rename(replaced)
    return replaced


def save_manifest(entry: Path, document: Mapping[str, object], format_number: int = files.FORMAT) -> None:
    files.save(entry / MANIFEST, {**document, "checksum": files.digest(document)}, format_number=format_number)


def _content(path: Path) -> str | None:
    try:
        return _LINK + os.readlink(path) if path.is_symlink() else files.sha256_of(path)
    except OSError:
        return None
