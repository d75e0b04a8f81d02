"""Chooses among the files of a Hub repository. A split model goes by the path of its first part."""

from __future__ import annotations

import posixpath
import re
from typing import Mapping

from .._base.errors import FleetError
from .._contracts.model import Alternative, HubSource, describe
from .._gguf import names
from .hub import HubFile

DEFAULT_QUANT = "Q4_K_M"
PROJECTOR_QUANTS = ("F16", "FP16", "BF16", "Q8_0")  # best first


def choose_model(source: HubSource, files: Mapping[str, HubFile]) -> str:
    if named := _named_file(source, files, "llama_model"):
        return named
    models = _in_folder(source, _models(files))
    if not models:
        raise _no_match(source, files, "model", "llama_model")
    quant = source["quant"]
    if not quant and len(models) == 1:
        return models[0]
    matches = _with_quant(models, quant or DEFAULT_QUANT)
    if len(matches) == 1:
        return matches[0]
    quants = sorted(set(filter(None, map(names.quant_of, models))))
    problem = f"has no quant {quant}" if quant and not matches else "has several models that match"
    if matches or not all(map(names.quant_of, models)):
        fix = f"{source['repo']}/FILE, with one of: {names.listing(matches or models)}"
    else:
        fix = f"{source['repo']}:QUANT, with one of: {names.listing(quants)}"
    raise FleetError(f"{source['repo']} {problem}. Set llama_model to {fix}.")


def choose_projector(source: HubSource, files: Mapping[str, HubFile]) -> str:
    """The projector that llama_mmproj names."""
    if named := _named_file(source, files, "llama_mmproj"):
        return named
    projectors = _in_folder(source, list(filter(names.is_projector, _ggufs(files))))
    if source["quant"]:
        projectors = _with_quant(projectors, source["quant"])
    if not projectors:
        raise _no_match(source, files, "projector", "llama_mmproj")
    return min(projectors, key=_precision_rank)


def projector_for(model: str, files: Mapping[str, HubFile]) -> str | None:
    """The repository's projector for this model: the nearest by folder, then by name, then the best precision."""

    def rank(path: str) -> tuple[int, int, int]:
        return -len(_shared_folder(path, model)), -len(_words(path) & _words(model)), _precision_rank(path)

    def belongs(path: str) -> bool:
        folder = posixpath.dirname(path)
        return folder == _shared_folder(path, model) or names.is_projector(folder)

    return min((path for path in _ggufs(files) if names.is_projector(path) and belongs(path)), key=rank, default=None)


def alternatives(model: str, files: Mapping[str, HubFile]) -> list[Alternative]:
    """The other quants of the same model, smallest first."""
    sizes: dict[str, int] = {}
    for path in _models(files):
        quant = names.quant_of(path)
        if quant and quant != names.quant_of(model) and _words(path) == _words(model):
            sizes[quant] = sum(file.size for part, file in files.items() if names.first_part(part) == path)
    return [{"quant": quant, "size": sizes[quant]} for quant in sorted(sizes, key=sizes.__getitem__)]


def _ggufs(files: Mapping[str, HubFile]) -> list[str]:
    return sorted({names.first_part(path) for path in files if names.is_gguf(path)})


def _models(files: Mapping[str, HubFile]) -> list[str]:
    models = [path for path in _ggufs(files) if not names.is_companion(path)]
    models = [path for path in models if not names.may_be_draft(path)] or models
    # Some publishers offer the same model both whole and in parts.
    whole = {names.stem_of(path) for path in models if not names.is_split(path)}
    return [path for path in models if not (names.is_split(path) and names.stem_of(path) in whole)]


def _named_file(source: HubSource, files: Mapping[str, HubFile], setting: str) -> str | None:
    """The one file that the source names, ignoring letter case and a missing folder."""
    if not source["file"] or not names.is_gguf(source["file"]):
        return None
    wanted, ggufs = names.first_part(source["file"]), _ggufs(files)
    if wanted in ggufs:
        return wanted
    matches = [path for path in ggufs if f"/{path}".lower().endswith(f"/{wanted}".lower())]
    if len(matches) != 1:
        raise _no_match(source, files, "file", setting)
    return matches[0]


def _in_folder(source: HubSource, paths: list[str]) -> list[str]:
    return [path for path in paths if not source["file"] or path.startswith(f"{source['file']}/")]


def _with_quant(paths: list[str], quant: str) -> list[str]:
    """Without an exact match, a whole word is enough: Q4_K_XL finds UD-Q4_K_XL, but Q4_K never finds Q4_K_M."""
    word = re.compile(rf"(?:^|[-./]){re.escape(quant)}[-./]", re.IGNORECASE)
    exact = [path for path in paths if names.quant_of(path) == quant]
    return exact or [path for path in paths if word.search(path) and not _names_another_quant(path, quant)]


def _names_another_quant(path: str, quant: str) -> bool:
    """For example, model-BF16-Q4_0.gguf mentions BF16, but is a Q4_0."""
    wanted = names.quant_of(quant)
    return wanted is not None and names.quant_of(path) not in (wanted, f"UD-{wanted}")


def _no_match(source: HubSource, files: Mapping[str, HubFile], what: str, setting: str) -> FleetError:
    repo = source["repo"]
    if ggufs := _ggufs(files):
        return FleetError(
            f"{describe(source)} matches no single GGUF {what}. "
            f"Set {setting} to {repo}/FILE, with one of: {names.listing(ggufs)}."
        )
    weights = ", only safetensors weights" if any(path.endswith(".safetensors") for path in files) else ""
    return FleetError(
        f"{repo} has no GGUF file{weights}. Set {setting} to a repository with a GGUF conversion: "
        f"it is often named {posixpath.basename(repo)}-GGUF."
    )


def _precision_rank(path: str) -> int:
    quant = names.quant_of(path)
    return PROJECTOR_QUANTS.index(quant) if quant in PROJECTOR_QUANTS else len(PROJECTOR_QUANTS)


def _shared_folder(one: str, other: str) -> str:
    return posixpath.commonpath([posixpath.dirname(path).lstrip("/") for path in (one, other)])


def _words(path: str) -> set[str]:
    return set(re.findall(r"[a-z0-9]+", names.without_quant(names.stem_of(path)).lower()))
