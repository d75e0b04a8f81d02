"""What the name of a GGUF file tells: its parts, its quant, and whether it is a model at all.

Parts are GGUFs, which llama.cpp loads together. Pieces are one file's bytes, cut anywhere, which it cannot load.
"""

from __future__ import annotations

import posixpath
import re
import shlex
from typing import Iterable

from .._base.errors import FleetError

MAX_PARTS = 512
MAX_LISTED = 30

_PART = re.compile(r"-(\d{5})-of-(\d{5})(?=\.gguf$)", re.IGNORECASE)
_QUANT = re.compile(
    r"(?<![a-z0-9])(?:UD-)?(?:[IT]?Q\d(?:_(?:\d|[KLMNPSTX]{1,3}))*|BF16|FP?(?:16|32)|(?:MX|NV)FP4(?:_MOE)?)(?![a-z0-9])",
    re.IGNORECASE,
)
DRAFTERS = ("mtp", "dspark", "dflash", "eagle3")  # published beside a model, in llama.cpp's order of preference
_DRAFT = rf"(?:draft|{'|'.join(DRAFTERS)})"
_NUMBER = r"\d{1,5}(?:[-_.]?of[-_.]?\d{1,5})?"
_LABEL = rf"[-_.](?:part|split|chunk)[-_.]?(?P<counter>{_NUMBER}|[a-f]?[a-z]|a[a-z]{{2}})"
_PIECES = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"(?P<stem>.+)\.gguf{_LABEL}",  # m.gguf.part1of2, m.gguf-split-a
        rf"(?P<stem>.+)\.gguf[-_.]?(?P<counter>{_NUMBER}|[a-f]?[a-z])",  # m.gguf.001, m.gguf.aa
        rf"(?P<stem>.+){_LABEL}\.gguf",  # m-part1of2.gguf
        rf"(?P<stem>.*{_QUANT.pattern}){_LABEL}",  # m.Q6_K.part-aa
    )
]


def is_gguf(path: str) -> bool:
    return path.lower().endswith(".gguf")


def is_packed(path: str) -> bool:
    return bool(re.search(r"\.(zip|7z|rar|tar|gz|xz|zst|z\d\d)(\.\d+)?$", path, re.IGNORECASE))


def parts_of(path: str) -> list[str]:
    """Every part of the split model that `path` belongs to, in order; or just the path."""
    match = _PART.search(path)
    if not match:
        return [path]
    count = int(match[2])
    if not 1 <= int(match[1]) <= count <= MAX_PARTS:
        raise FleetError(f"{path} is not part 1 to N of a model in N parts, with N up to {MAX_PARTS}. Check the name.")
    return [f"{path[: match.start(1)]}{number:05}{path[match.end(1) :]}" for number in range(1, count + 1)]


def first_part(path: str) -> str:
    return _PART.sub(r"-00001-of-\2", path)


def is_split(path: str) -> bool:
    return bool(_PART.search(path))


def whole_of(path: str) -> str | None:
    """The file that this one is a piece of, by its name."""
    match = _piece(path)
    return f"{match['stem']}.gguf" if match else None


def cut_files(paths: Iterable[str]) -> dict[str, list[str]]:
    """The pieces among the paths, in order, by the file that they make."""
    series: dict[tuple[str, str, str], list[tuple[str, str]]] = {}
    for match in filter(None, map(_piece, paths)):
        number, _of, count = match["counter"].lower().partition("of")
        key = f"{match['stem']}.gguf", match.string[: match.start("counter")], count
        series.setdefault(key, []).append((number.zfill(5), match.string))
    # Of a file that was cut twice, one series is enough, and a mix would be wrong.
    return {key[0]: [path for _number, path in sorted(series[key])] for key in sorted(series)}


def pieces_like(piece: str) -> list[str]:
    """Where no listing is to be had: all the pieces if the name counts them, or else a pattern for the shell."""
    match = _piece(piece)
    if not match:
        return []
    start, end = match.span("counter")
    counted = re.fullmatch(r"(\d+)(\D+(\d+))", match["counter"])
    if not counted or not 1 <= int(counted[1]) <= int(counted[3]) <= MAX_PARTS:
        return [f"{piece[:start]}{'?' * (end - start)}{piece[end:]}"]
    width = len(counted[1]) if counted[1].startswith("0") else 1
    return [f"{piece[:start]}{number:0{width}}{counted[2]}{piece[end:]}" for number in range(1, int(counted[3]) + 1)]


def how_to_join(cut: dict[str, list[str]], setting: str) -> str:
    """Completes a sentence that starts with the name of a source."""
    commands = [f"cat {' '.join(map(_for_shell, pieces))} > {_for_shell(whole)}" for whole, pieces in cut.items()]
    return (
        "is cut into pieces, which llama.cpp cannot load. Put them all in one folder on the node or the controller, "
        f"join them with `{' && '.join(commands)}`, and set {setting} to the path of the result."
    )


def _for_shell(path: str) -> str:
    """The base name, quoted except for the pattern of `pieces_like`."""
    name = posixpath.basename(path)
    return "?".join(shlex.quote(text) if text else "" for text in re.sub("^-", "./-", name).split("?"))


def _piece(path: str) -> re.Match[str] | None:
    return next(filter(None, (pattern.fullmatch(path) for pattern in _PIECES)), None)


def stem_of(path: str) -> str:
    """The base name without the part suffix and the extension."""
    name = _PART.sub("", posixpath.basename(path))
    return name[: -len(".gguf")] if is_gguf(name) else name


def quant_of(path: str) -> str | None:
    """The last quant in the path, so the file's own or else its folder's."""
    found = _QUANT.findall(path)
    return found[-1].upper() if found else None


def without_quant(name: str) -> str:
    found = list(_QUANT.finditer(name))
    return name[: max(found[-1].start() - 1, 0)] + name[found[-1].end() :] if found else name


def is_projector(path: str) -> bool:
    return "mmproj" in path.lower()


def is_companion(path: str) -> bool:
    """A projector, an importance matrix or a draft head: published beside a model, but not one."""
    stem = stem_of(path).lower()
    # Models are named after the matrix that they were quantised with, too: model-Q4_K_M-imatrix.gguf.
    is_matrix = "imatrix" in stem and (not quant_of(stem) or stem.startswith("imatrix") or stem.endswith(".imatrix"))
    return is_projector(path) or is_matrix or bool(re.search(rf"(?:^|/){_DRAFT}[-_./]", path.lower()))


def drafter_kind(path: str) -> str | None:
    """By the start of its name, or of a folder's."""
    found = re.search(rf"(?:^|/)({'|'.join(DRAFTERS)})[-_./]", path.lower())
    return found[1] if found else None


def may_be_draft(path: str) -> bool:
    """The word is inside the name, where whole models have it too."""
    return bool(re.search(rf"[-_.]{_DRAFT}[-_.]", posixpath.basename(path).lower()))


def safe_name(path: str) -> str:
    """A base name that needs no quoting anywhere."""
    stem = re.sub(r"[^A-Za-z0-9._-]+", "_", stem_of(path)).lstrip("._-")[:150] or "model"
    part = _PART.search(path)
    return f"{stem}{part[0].lower() if part else ''}.gguf"


def listing(names: list[str]) -> str:
    more = f" and {len(names) - MAX_LISTED} more" if len(names) > MAX_LISTED else ""
    return ", ".join(names[:MAX_LISTED]) + more
