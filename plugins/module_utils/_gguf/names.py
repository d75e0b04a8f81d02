"""What the name of a GGUF file tells: its parts, its quant, and whether it is a model at all."""

from __future__ import annotations

import posixpath
import re

from .._base.errors import FleetError

MAX_PARTS = 512
MAX_LISTED = 30

_PART = re.compile(r"-(\d{5})-of-(\d{5})(?=\.gguf$)", re.IGNORECASE)
_QUANT = re.compile(
    r"(?<![a-z0-9])(?:UD-)?(?:[IT]?Q\d(?:_(?:\d|[KLMNPSTX]{1,3}))*|BF16|FP?(?:16|32)|(?:MX|NV)FP4(?:_MOE)?)(?![a-z0-9])",
    re.IGNORECASE,
)
_DRAFT = r"(?:draft|mtp|dflash|dspark|eagle3)"


def is_gguf(path: str) -> bool:
    return path.lower().endswith(".gguf")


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
